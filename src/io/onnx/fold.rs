//! Constant folding for shape arithmetic. Exporters write a `Reshape` as a dozen nodes on tiny tensors, which
//! start from `Shape`. Rules build those as any others, and this reads the primitives and works out each element.
//!
//! An element may be known only to be the extent of some axis, which is all that a reshape needs.

use std::cell::RefCell;
use std::rc::Rc;

use ndarray::{ArrayD, Axis, IxDyn};
use rustc_hash::FxHashMap;

use crate::array::{Array, DType, Kind, Scalar, resolve_axis};
use crate::error::Result;
use crate::graph::{Binary, Op, Span, Tensor, Unary, resolve_range};

const MAX_ELEMENTS: usize = 64;
/// Each step's results are looked at in turn, so a search goes only through the nodes of one rule.
const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub enum Element {
    Known(Scalar),
    /// A tensor's extent along an axis, which is unknown.
    Extent(Tensor, isize),
    Unknown,
}

type Elements = Rc<ArrayD<Element>>;

pub struct Folder {
    /// Older nodes are the user's data, or weights. They are not looked into, so that gradients still reach them.
    first_id: u64,
    by_id: RefCell<FxHashMap<u64, Option<Elements>>>,
}

impl Element {
    fn known(&self) -> Option<&Scalar> {
        if let Element::Known(scalar) = self { Some(scalar) } else { None }
    }

    fn integer(&self) -> Option<i128> {
        self.known().map(Scalar::as_int)
    }

    fn extent_of(tensor: &Tensor, axis: isize) -> Element {
        match tensor.shape.extent(axis) {
            Ok(Some(extent)) => Element::Known(Scalar::Int(extent as i128)),
            _ => Element::Extent(tensor.clone(), axis),
        }
    }

    /// A result that does not fit is left for a kernel to wrap.
    fn of(scalar: Option<Scalar>, dtype: DType) -> Element {
        scalar.and_then(|scalar| scalar.convert(dtype).ok()).map_or(Element::Unknown, Element::Known)
    }
}

fn small_dims(tensor: &Tensor) -> Option<IxDyn> {
    let is_real = tensor.dtype.kind() <= Kind::Float;
    let is_small =
        tensor.shape.extents()?.iter().all(|extent| extent.is_some_and(|extent| extent <= MAX_ELEMENTS))
            && tensor.shape.size()? <= MAX_ELEMENTS;
    (is_real && is_small).then(|| tensor.shape.dims().map(|dims| IxDyn(&dims)))?
}

fn shaped(dims: IxDyn, elements: impl IntoIterator<Item = Element>) -> Option<ArrayD<Element>> {
    ArrayD::from_shape_vec(dims, elements.into_iter().collect()).ok()
}

fn stored(tensor: &Tensor) -> Option<ArrayD<Element>> {
    let dims = small_dims(tensor).filter(|_| tensor.op == Op::Constant)?;
    shaped(dims, tensor.stored()?.to_host().ok()?.scalars().map(Element::Known))
}

impl Folder {
    pub fn new(first_id: u64) -> Folder {
        Folder { first_id, by_id: RefCell::default() }
    }

    /// Lets one of the model's constants be folded.
    pub fn admit(&self, constant: &Tensor) {
        if let Some(elements) = stored(constant) {
            self.by_id.borrow_mut().insert(constant.id, Some(Rc::new(elements)));
        }
    }

    /// What is known of each element of a small tensor.
    pub fn elements(&self, tensor: &Tensor) -> Option<Elements> {
        self.search(tensor, MAX_DEPTH)
    }

    pub fn known(&self, tensor: &Tensor) -> Result<Option<Array>> {
        let Some(elements) = self.elements(tensor) else { return Ok(None) };
        let scalars: Option<Vec<Scalar>> = elements.iter().map(|element| element.known().cloned()).collect();
        scalars.map(|scalars| Array::from_scalars(tensor.dtype, elements.shape(), scalars)).transpose()
    }

    /// A constant in place of the tensor, if all its elements are known.
    pub fn folded(&self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.inputs.is_empty() {
            return Ok(tensor.clone());
        }
        match self.known(tensor)? {
            Some(array) if array.dims().is_empty() => tensor.graph.argument(tensor.dtype, array.get(0)),
            Some(array) => Ok(tensor.graph.constant(array)),
            None => Ok(tensor.clone()),
        }
    }

    fn search(&self, tensor: &Tensor, depth: usize) -> Option<Elements> {
        let dims = small_dims(tensor)?;
        if let Some(found) = self.by_id.borrow().get(&tensor.id) {
            return found.clone();
        }
        let depth = depth.checked_sub(1).filter(|_| tensor.id >= self.first_id)?;
        let elements = self.evaluate(tensor, dims, depth);
        let tells_something =
            |all: &ArrayD<Element>| all.is_empty() || all.iter().any(|one| !matches!(one, Element::Unknown));
        let elements = elements.filter(tells_something).map(Rc::new);
        self.by_id.borrow_mut().insert(tensor.id, elements.clone());
        elements
    }

    fn evaluate(&self, node: &Tensor, dims: IxDyn, depth: usize) -> Option<ArrayD<Element>> {
        let dtype = node.dtype;
        let input = |position: usize| self.search(&node.inputs[position], depth);
        let or_unknown = |position: usize| {
            input(position).or_else(|| {
                Some(Rc::new(ArrayD::from_elem(small_dims(&node.inputs[position])?, Element::Unknown)))
            })
        };
        let broadcast = |elements: Elements| Some(elements.broadcast(dims.clone())?.to_owned());
        let axis_of = |axis: isize| resolve_axis(axis, node.inputs[0].shape.rank()?).ok().map(Axis);
        match &node.op {
            Op::Constant => stored(node),
            Op::Literal(bits) | Op::Size(bits) => {
                shaped(dims, [Element::of(Some(Scalar::from_bits(*bits, dtype.compute_type())), dtype)])
            }
            Op::Iota(_) => {
                shaped(dims, (0..node.shape.size()? as i128).map(|index| Element::Known(Scalar::Int(index))))
            }
            Op::ShapeOf => shaped(
                dims,
                (0..node.shape.size()? as isize).map(|axis| Element::extent_of(&node.inputs[0], axis)),
            ),
            Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Identity | Op::After => {
                shaped(dims, input(0)?.iter().cloned())
            }
            Op::Broadcast(_) => broadcast(input(0)?),
            Op::Permute(permutation) => {
                let source = input(0)?;
                Some(source.view().permuted_axes(permutation.order(source.ndim()).ok()?).to_owned())
            }
            Op::Concat(axis) => {
                let parts: Vec<Elements> = (0..node.inputs.len()).map(or_unknown).collect::<Option<_>>()?;
                ndarray::concatenate(axis_of(*axis)?, &Vec::from_iter(parts.iter().map(|part| part.view())))
                    .ok()
            }
            Op::Slice(spans) => {
                spans.iter().try_fold(Rc::unwrap_or_clone(input(0)?), |source, (axis, span)| {
                    let axis = axis_of(*axis)?;
                    let extent = source.len_of(axis);
                    let (begin, step) = match *span {
                        Span::Range { start, stop, step } => {
                            (resolve_range(start, stop, step, extent).0 as i128, step)
                        }
                        Span::Counted { begin, step, .. } => (input(begin)?.first()?.integer()?, step),
                    };
                    let begin = if begin < 0 { begin + extent as i128 } else { begin };
                    select(
                        &source,
                        axis,
                        (0..dims[axis.0] as i128).map(|index| Some(begin + index * step as i128)),
                    )
                })
            }
            Op::Gather { axis, along: false } => {
                let picked = select(&*input(0)?, axis_of(*axis)?, input(1)?.iter().map(Element::integer))?;
                shaped(dims, picked)
            }
            Op::Guard => {
                input(1)?.iter().all(|holds| holds.integer() == Some(1)).then(|| broadcast(input(0)?))?
            }
            Op::Select => {
                let conditions = broadcast(input(0)?)?;
                let choices = broadcast(or_unknown(1)?)?.into_iter().zip(broadcast(or_unknown(2)?)?);
                let choose = |(condition, (if_true, if_false)): (&Element, _)| match condition.integer() {
                    Some(0) => if_false,
                    Some(_) => if_true,
                    None => Element::Unknown,
                };
                shaped(dims.clone(), conditions.iter().zip(choices).map(choose))
            }
            Op::Cast => Some(input(0)?.map(|element| match element {
                Element::Extent(..) if matches!(dtype, DType::I32 | DType::I64) => element.clone(),
                _ => Element::of(element.known().cloned(), dtype),
            })),
            Op::Unary(op) => {
                Some(input(0)?.map(|x| Element::of(x.known().and_then(|x| unary(*op, x)), dtype)))
            }
            Op::Binary(op) => {
                let pairs = broadcast(input(0)?)?.into_iter().zip(broadcast(input(1)?)?);
                shaped(dims.clone(), pairs.map(|(a, b)| binary(*op, &a, &b, dtype)))
            }
            // The shape fits only if all elements go into one result.
            Op::Reduce(op, _) if !dtype.is_float() => {
                shaped(dims, input(0)?.iter().cloned().reduce(|a, b| binary(op.binary(), &a, &b, dtype)))
            }
            _ => None,
        }
    }
}

/// `None` if an index is unknown or out of range.
fn select(
    source: &ArrayD<Element>,
    axis: Axis,
    indices: impl Iterator<Item = Option<i128>>,
) -> Option<ArrayD<Element>> {
    let position =
        |index: Option<i128>| usize::try_from(index?).ok().filter(|&index| index < source.len_of(axis));
    Some(source.select(axis, &indices.map(position).collect::<Option<Vec<_>>>()?))
}

/// Only ops that round once, so that the result is a kernel's.
fn unary(op: Unary, x: &Scalar) -> Option<Scalar> {
    Some(match (op, x) {
        (Unary::Negate, Scalar::Int(x)) => Scalar::Int(-x),
        (Unary::Abs, Scalar::Int(x)) => Scalar::Int(x.abs()),
        (Unary::Negate, Scalar::Float(x)) => Scalar::Float(-x),
        (Unary::Sqrt, Scalar::Float(x)) => Scalar::Float(x.sqrt()),
        (Unary::Floor, Scalar::Float(x)) => Scalar::Float(x.floor()),
        (Unary::Ceil, Scalar::Float(x)) => Scalar::Float(x.ceil()),
        _ => return None,
    })
}

fn binary(op: Binary, a: &Element, b: &Element, dtype: DType) -> Element {
    let result = match (a, b) {
        (Element::Known(Scalar::Float(a)), Element::Known(Scalar::Float(b))) => of_floats(op, *a, *b),
        (Element::Known(a), Element::Known(b)) => of_integers(op, a.as_int(), b.as_int()),
        (extent @ Element::Extent(..), other) | (other, extent @ Element::Extent(..)) => {
            match (op, other.integer()) {
                (Binary::Mul, Some(1)) | (Binary::Add, Some(0)) => return extent.clone(),
                // PyTorch's `expand` looks for -1 in a shape.
                (Binary::Equal, Some(..0)) => Some(Scalar::Bool(false)),
                _ => None,
            }
        }
        _ => None,
    };
    Element::of(result, dtype)
}

fn of_floats(op: Binary, a: f64, b: f64) -> Option<Scalar> {
    Some(match op {
        Binary::Add => Scalar::Float(a + b),
        Binary::Sub => Scalar::Float(a - b),
        Binary::Mul => Scalar::Float(a * b),
        Binary::Div => Scalar::Float(a / b),
        _ => return compare(op, a, b),
    })
}

fn of_integers(op: Binary, a: i128, b: i128) -> Option<Scalar> {
    let floor_div = || if b < 0 { (-a).checked_div_euclid(-b) } else { a.checked_div_euclid(b) };
    Some(Scalar::Int(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.checked_mul(b)?,
        Binary::FloorDiv => floor_div()?,
        Binary::Mod => a - b * floor_div()?,
        Binary::Maximum => a.max(b),
        Binary::Minimum => a.min(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        _ => return compare(op, a, b),
    }))
}

fn compare<T: PartialOrd>(op: Binary, a: T, b: T) -> Option<Scalar> {
    Some(Scalar::Bool(match op {
        Binary::Equal => a == b,
        Binary::NotEqual => a != b,
        Binary::Less => a < b,
        Binary::LessEqual => a <= b,
        _ => return None,
    }))
}
