//! Builds the nodes that compute: elementwise ops, reductions and matmul. Each builder picks the result's
//! dtype and casts the operands to it, so a node's inputs always have its compute type.

use super::promotion::common_dtype;
use super::{Binary, Extent, Op, Reduction, Tensor, TensorLike, Unary, complex, promote_pair};
use crate::array::{DType, Kind};
use crate::error::{Error, Result, bail};

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(&self) -> Result<Tensor> {
            self.unary(Unary::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(&self, other: impl TensorLike) -> Result<Tensor> {
            self.binary(Binary::$op, &other.typed_like(self)?)
        }
    )*};
}

impl Tensor {
    unary_methods!(neg Negate, abs Abs, sqrt Sqrt, rsqrt Rsqrt, exp Exp, log Log, sigmoid Sigmoid);
    binary_methods!(add Add, sub Sub, mul Mul, div Div, floor_div FloorDiv, pow Pow, maximum Maximum);
    binary_methods!(minimum Minimum, equal Equal, not_equal NotEqual, less Less, less_equal LessEqual);
    binary_methods!(and And, or Or, xor Xor);

    pub fn greater(&self, other: impl TensorLike) -> Result<Tensor> {
        other.typed_like(self)?.less(self)
    }

    pub fn greater_equal(&self, other: impl TensorLike) -> Result<Tensor> {
        other.typed_like(self)?.less_equal(self)
    }

    /// Computes `other - self`.
    pub fn rsub(&self, other: impl TensorLike) -> Result<Tensor> {
        other.typed_like(self)?.sub(self)
    }

    pub fn reciprocal(&self) -> Result<Tensor> {
        1.0.typed_like(self)?.div(self)
    }

    pub fn square(&self) -> Result<Tensor> {
        self.mul(self)
    }

    pub fn is_nan(&self) -> Result<Tensor> {
        self.not_equal(self)
    }

    pub fn not(&self) -> Result<Tensor> {
        self.cast(DType::Bool)?.xor(1)
    }

    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        match self.plain() {
            _ if self.dtype.is_complex() && dtype == DType::Bool => self.not_equal(0),
            _ if self.dtype.is_complex() && !dtype.is_complex() => {
                bail!("it does not take {} values; take `real`, `imag` or `abs` first", self.dtype)
            }
            Some(plain) if plain.dims().is_empty() => self.graph.argument(dtype, plain.get(0)),
            Some(plain) => plain.convert(dtype).map(|array| self.graph.constant(array)),
            None if dtype == self.dtype => Ok(self.clone()),
            None if dtype == DType::Text || self.dtype == DType::Text => {
                bail!("{} values cannot be cast to {dtype}", self.dtype)
            }
            None if dtype.is_complex() && !self.dtype.is_complex() => {
                let real = self.cast(dtype.real())?;
                Tensor::complex(&real, &real.zero_scalar()?)
            }
            None => self.graph.build(Op::Cast, dtype, [self.clone()]),
        }
    }

    /// The dtype that `sqrt`, `mean` and their like give for this tensor.
    pub fn float_dtype(&self) -> DType {
        self.graph.defaults.get().floating(self.dtype)
    }

    /// This tensor as float32 or float64, for work of several steps that 16 bits would spoil.
    pub fn upcast(&self) -> Result<Tensor> {
        self.cast(if self.float_dtype() == DType::F64 { DType::F64 } else { DType::F32 })
    }

    pub fn stop_gradient(&self) -> Result<Tensor> {
        self.graph.build(Op::StopGradient, self.dtype, [self.clone()])
    }

    /// This tensor's value, with the gradient of `surrogate`, which is equal but slower to compute.
    pub fn with_gradient_of(&self, surrogate: &Tensor) -> Result<Tensor> {
        self.graph.build(Op::Surrogate, self.dtype, [self.stop_gradient()?, surrogate.clone()])
    }

    pub fn unary(&self, op: Unary) -> Result<Tensor> {
        let dtype = if op.keeps_integers() { self.dtype } else { self.float_dtype() };
        match (dtype.kind(), op) {
            (Kind::Text, _) | (Kind::Bool, Unary::Negate) => Err(Error::DType { op: op.name(), dtype }),
            (Kind::Complex, _) => complex::unary(op, self),
            (Kind::Bool, _) | (Kind::Int, Unary::Floor | Unary::Ceil | Unary::Round) => Ok(self.clone()),
            _ => self.graph.build(Op::Unary(op), dtype, [self.cast(dtype)?]),
        }
    }

    pub fn binary(&self, op: Binary, other: &Tensor) -> Result<Tensor> {
        use Binary::*;
        let mut dtype = common_dtype(&[self, other])?;
        let op = match (dtype.kind(), op) {
            (Kind::Text, Equal | NotEqual) => op,
            (Kind::Text, _) | (Kind::Bool, Sub) | (Kind::Float, And | Or | Xor) => {
                return Err(Error::DType { op: op.name(), dtype });
            }
            (Kind::Complex, _) => return complex::binary(op, self, other, dtype),
            (Kind::Bool, Add) => Or,
            _ => op,
        };
        match op {
            Div | Atan2 => dtype = self.graph.defaults.get().floating(dtype),
            FloorDiv | Mod | Pow if dtype == DType::Bool => dtype = self.graph.defaults.get().int,
            _ if op.compares() && dtype.kind() == Kind::Int => {
                return self.compare_integers(op, other, dtype);
            }
            _ => {}
        }
        if op.compares() {
            return self.graph.build(Op::Binary(op), DType::Bool, [self.cast(dtype)?, other.cast(dtype)?]);
        }
        self.graph.build(Op::Binary(op), dtype, [self.operand_of(dtype)?, other.operand_of(dtype)?])
    }

    /// This tensor as an operand of arithmetic in `dtype`. Beside a 16-bit float a plain value is a float32,
    /// so that only the result is rounded.
    fn operand_of(&self, dtype: DType) -> Result<Tensor> {
        let keeps_precision = dtype.is_float() && self.plain().is_some();
        self.cast(if keeps_precision { dtype.compute_type().dtype() } else { dtype })
    }

    /// Compares exactly, also with a plain integer that `dtype` cannot hold.
    fn compare_integers(&self, op: Binary, other: &Tensor, dtype: DType) -> Result<Tensor> {
        let compare =
            |left: Tensor, right: Tensor| self.graph.build(Op::Binary(op), DType::Bool, [left, right]);
        if let (Ok(left), Ok(right)) = (self.cast(dtype), other.cast(dtype)) {
            return compare(left, right);
        }
        let as_signed = compare(self.saturate_to_i64()?, other.saturate_to_i64()?)?;
        if dtype != DType::U64 {
            return Ok(as_signed);
        }
        // Only a negative number misses uint64. It is below all of that range, so saturating does no harm.
        let is_negative = |x: &Tensor| x.saturate_to_i64()?.less(0);
        let any_negative = is_negative(self)?.or(is_negative(other)?)?;
        // Behind `identity`, a plain value wraps instead of failing to convert.
        let wrap = |x: &Tensor| x.identity().cast(DType::U64);
        let as_unsigned = compare(wrap(self)?, wrap(other)?)?;
        any_negative.select(&as_signed, as_unsigned)
    }

    /// Casts integers to int64. Those above its range become its largest value.
    pub(super) fn saturate_to_i64(&self) -> Result<Tensor> {
        if self.dtype == DType::U64 {
            self.minimum(i64::MAX)?.cast(DType::I64)
        } else {
            self.cast(DType::I64)
        }
    }

    /// `if_true` where this tensor holds, and `if_false` elsewhere.
    pub fn select(&self, if_true: &Tensor, if_false: impl TensorLike) -> Result<Tensor> {
        let [if_true, if_false] = promote_pair(if_true, &if_false.typed_like(if_true)?)?;
        let condition = self.cast(DType::Bool)?;
        self.graph.build(Op::Select, if_true.dtype, [condition, if_true, if_false])
    }

    /// Integers and booleans are summed and multiplied as int64.
    fn cast_to_accumulator(&self, op: Reduction) -> Result<Tensor> {
        match (self.dtype.kind(), op) {
            (Kind::Text, _) => Err(Error::DType { op: op.name(), dtype: self.dtype }),
            (Kind::Bool | Kind::Int, Reduction::Sum | Reduction::Prod) => self.cast(DType::I64),
            _ => Ok(self.clone()),
        }
    }

    /// Reduces along `axes`, or all of them, and keeps them with extent 1.
    pub fn reduce(&self, op: Reduction, axes: Option<&[isize]>) -> Result<Tensor> {
        let input = self.cast_to_accumulator(op)?;
        if input.dtype.is_complex() && op == Reduction::Prod {
            return complex::product(&input, axes);
        }
        self.graph.build(Op::Reduce(op, axes.map(<[_]>::to_vec)), input.dtype, [input])
    }

    pub fn scan(&self, op: Reduction, axis: isize) -> Result<Tensor> {
        let input = self.cast_to_accumulator(op)?;
        if input.dtype.is_complex() && op == Reduction::Prod {
            return complex::running_product(&input, axis);
        }
        self.graph.build(Op::Scan(op, axis), input.dtype, [input])
    }

    pub fn argsort(&self, axis: isize, descending: bool) -> Result<Tensor> {
        if self.dtype == DType::Text {
            return Err(Error::DType { op: "sort", dtype: self.dtype });
        }
        self.graph.build(Op::ArgSort { axis, descending }, DType::I64, [self.clone()])
    }

    /// The batched matrix product. Both operands have rank 2 or more.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        match common_dtype(&[self, other])? {
            dtype @ (DType::Text | DType::Bool) => Err(Error::DType { op: "matmul", dtype }),
            dtype if dtype.is_complex() => complex::bilinear(self, other, dtype, Tensor::matmul),
            dtype => self.graph.build(Op::Matmul, dtype, [self.cast(dtype)?, other.cast(dtype)?]),
        }
    }

    /// A stack of matrices times one matrix. One large product is faster than a batch, and its gradient for the
    /// matrix needs no sum afterwards.
    pub fn stack_times_matrix(&self, matrix: &Tensor) -> Result<Tensor> {
        let Some(inner @ 1..) = self.shape.extent(-1)? else { return self.matmul(matrix) };
        let mut extents = self.extents();
        extents.pop();
        extents.push(matrix.extent_along(1, 0));
        self.reshape(&[Extent::Rest, Extent::Fixed(inner)])?.matmul(matrix)?.reshape(&extents)
    }

    /// One of two tensors, chosen by this boolean scalar. The other is never computed.
    pub(super) fn lazy_cond(&self, if_true: &Tensor, if_false: &Tensor) -> Result<Tensor> {
        let [if_true, if_false] = if if_true.has_value && if_false.has_value {
            promote_pair(if_true, if_false)?
        } else {
            [if_true.clone(), if_false.clone()]
        };
        let predicate = self.cast(DType::Bool)?;
        self.graph.build(Op::Cond, if_true.dtype, [predicate, if_true, if_false])
    }
}
