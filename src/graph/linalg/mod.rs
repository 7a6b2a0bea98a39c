//! Solvers and decompositions as primitives. Each works on the last two axes, and the axes before those are a batch.
//!
//! A decomposition is one node, whose vector packs all of its results, and a `Factor` node for each of those. So
//! it is computed and kept once, whichever results are read, and each result has a gradient rule of its own.

mod gradient;

pub(super) use gradient::{factor_vjp, vjp};

use super::{Op, Tensor, promote_pair};
use crate::array::{DType, Shape};
use crate::error::{Error, Result, bail, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linalg {
    /// `[a, b]`, with equal batch axes.
    Solve,
    /// The same, and it reads only one triangle of `a`.
    SolveTriangular {
        is_upper: bool,
    },
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// `det(a) * inv(a)`, which a singular matrix has too.
    Adjugate,
    /// It ignores singular values up to this float64's share of the largest.
    PseudoInverse {
        tolerance_bits: u64,
    },
    Exponential,

    /// The determinant, its sign, and the logarithm of its magnitude.
    Determinant,
    /// `q` and `r`, whose diagonal is real and not negative.
    Qr {
        is_complete: bool,
    },
    /// Ascending eigenvalues and their vectors, from the lower triangle.
    Eigh {
        has_vectors: bool,
    },
    Eig {
        has_vectors: bool,
    },
    /// Descending singular values, then `u` and `vh`.
    Svd(SingularVectors),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingularVectors {
    None,
    Thin,
    Full,
}

impl Linalg {
    pub const SINGULAR: &str = "is singular";
    pub const NOT_POSITIVE_DEFINITE: &str = "is not positive definite";

    /// What is wrong with a matrix on which its elimination breaks down.
    pub fn breakdown(self) -> Option<&'static str> {
        match self {
            Linalg::Solve | Linalg::SolveTriangular { .. } => Some(Linalg::SINGULAR),
            Linalg::Cholesky => Some(Linalg::NOT_POSITIVE_DEFINITE),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Linalg::Solve => "solve",
            Linalg::SolveTriangular { .. } => "solve_triangular",
            Linalg::Cholesky => "cholesky",
            Linalg::Adjugate => "adjugate",
            Linalg::PseudoInverse { .. } => "pinv",
            Linalg::Exponential => "expm",
            Linalg::Determinant => "det",
            Linalg::Qr { .. } => "qr",
            Linalg::Eigh { .. } => "eigh",
            Linalg::Eig { .. } => "eig",
            Linalg::Svd(_) => "svd",
        }
    }

    pub fn is_packed(self) -> bool {
        use Linalg::*;
        matches!(self, Determinant | Qr { .. } | Eigh { .. } | Eig { .. } | Svd(_))
    }

    /// Whether the result at a position is complex.
    pub fn is_complex_at(self, position: usize, has_complex_input: bool) -> bool {
        match (self, position) {
            (Linalg::Eig { .. }, _) => true,
            (Linalg::Determinant, 2) | (Linalg::Eigh { .. } | Linalg::Svd(_), 0) => false,
            _ => has_complex_input,
        }
    }

    /// Fails unless `b` can be the right-hand sides of the matrices `a`.
    pub fn check_rows(a: &Shape, b: &Shape) -> Result<()> {
        if a.extent(-2)?.zip(b.extent(-2)?).is_some_and(|(rows, given)| rows != given) {
            bail!("a matrix of shape {a} and right-hand sides of shape {b} differ in their rows");
        }
        Ok(())
    }

    pub fn result_shapes(self, inputs: &[&Shape]) -> Result<Vec<Shape>> {
        let a = inputs[0];
        let Some(&[ref batch @ .., rows, columns]) = a.extents() else {
            bail!("it takes a matrix or a stack of them, not the shape {a}");
        };
        let takes_any_sides =
            matches!(self, Linalg::PseudoInverse { .. } | Linalg::Qr { .. } | Linalg::Svd(_));
        if !takes_any_sides && rows.zip(columns).is_some_and(|(rows, columns)| rows != columns) {
            bail!("it takes square matrices, not the shape {a}");
        }
        let least = rows.zip(columns).map(|(rows, columns)| rows.min(columns));
        let batched = |sides: &[Option<usize>]| batch.iter().chain(sides).copied().collect::<Shape>();
        Ok(match self {
            Linalg::Solve | Linalg::SolveTriangular { .. } => {
                Linalg::check_rows(a, inputs[1])?;
                vec![inputs[1].clone()]
            }
            Linalg::Cholesky | Linalg::Adjugate | Linalg::Exponential => vec![a.clone()],
            Linalg::PseudoInverse { .. } => vec![batched(&[columns, rows])],
            Linalg::Determinant => vec![batched(&[]); 3],
            Linalg::Qr { is_complete } => {
                let inner = if is_complete { rows } else { least };
                vec![batched(&[rows, inner]), batched(&[inner, columns])]
            }
            Linalg::Eigh { has_vectors: true } | Linalg::Eig { has_vectors: true } => {
                vec![batched(&[least]), a.clone()]
            }
            Linalg::Eigh { .. } | Linalg::Eig { .. } | Linalg::Svd(SingularVectors::None) => {
                vec![batched(&[least])]
            }
            Linalg::Svd(SingularVectors::Thin) => {
                vec![batched(&[least]), batched(&[rows, least]), batched(&[least, columns])]
            }
            Linalg::Svd(SingularVectors::Full) => {
                vec![batched(&[least]), batched(&[rows, rows]), batched(&[columns, columns])]
            }
        })
    }

    /// A packed node is as long as its results together. It is complex if any of them is, and a real result then
    /// leaves some room unused.
    pub(super) fn shape(self, inputs: &[&Shape]) -> Result<Shape> {
        let mut shapes = self.result_shapes(inputs)?;
        if !self.is_packed() {
            return Ok(shapes.swap_remove(0));
        }
        Ok(Shape::from_iter([shapes.iter().map(Shape::size).sum::<Option<usize>>()]))
    }

    /// For a routine of one operand and one result.
    pub fn apply(self, a: &Tensor) -> Result<Tensor> {
        let wide = widened(self, a)?;
        a.graph.build(Op::Linalg(self), wide.dtype, [wide])?.cast(a.float_dtype())
    }

    /// For a solver. The batch axes are broadcast together.
    pub fn solve(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.result_shapes(&[&a.shape, &b.shape])?;
        let [a, b] = promote_pair(a, b)?;
        // Only this product's shape is used.
        let joint = a.swap_axes(-1, -2)?.real()?.cast(DType::F32)?.matmul(&b.real()?.cast(DType::F32)?);
        let mut extents = joint
            .map_err(|_| {
                invalid!("the batch axes of the shapes {} and {} do not broadcast together", a.shape, b.shape)
            })?
            .extents();
        let sides = widened(self, &b)?.broadcast_to(&extents)?;
        extents.pop();
        extents.push(a.extent_along(-1, 0));
        let matrices = widened(self, &a)?.broadcast_to(&extents)?;
        a.graph.build(Op::Linalg(self), sides.dtype, [matrices, sides])?.cast(a.float_dtype())
    }

    /// For a routine of several results. They are in at least float32.
    pub fn decompose(self, a: &Tensor) -> Result<Vec<Tensor>> {
        let a = widened(self, a)?;
        let dtype = if matches!(self, Linalg::Eig { .. }) { a.dtype.complex() } else { a.dtype };
        let packed = a.graph.build(Op::Linalg(self), dtype, [a.stop_gradient()?])?;
        self.factors(&a, &packed)
    }

    fn factors(self, a: &Tensor, packed: &Tensor) -> Result<Vec<Tensor>> {
        let factor = |position: usize| {
            let is_complex = self.is_complex_at(position, a.dtype.is_complex());
            let dtype = if is_complex { a.dtype.complex() } else { a.dtype.real() };
            a.graph.build(Op::Factor(self, position), dtype, [a.clone(), packed.clone()])
        };
        (0..self.result_shapes(&[&a.shape])?.len()).map(factor).collect()
    }
}

fn widened(routine: Linalg, x: &Tensor) -> Result<Tensor> {
    x.rank()?;
    match x.dtype {
        DType::Text => Err(Error::DType { op: routine.name(), dtype: x.dtype }),
        dtype if dtype.is_complex() => x.cast(dtype),
        _ => x.upcast(),
    }
}

impl Tensor {
    pub fn inverse(&self) -> Result<Tensor> {
        Linalg::Adjugate.result_shapes(&[&self.shape])?;
        Linalg::Solve.solve(self, &self.diagonal_mask()?.cast(self.float_dtype())?)
    }
}
