//! Dense row-major arrays in host memory. Files are read into these, and results are printed from them.

use std::rc::Rc;

use bytemuck::Pod;
use bytes::Bytes;
use half::{bf16, f16};
use ndarray::ArrayViewD;
use num_complex::{Complex32, Complex64};

use super::{Block, DType, DefaultDTypes, Dims, Kind, Scalar, element_count, text};
use crate::error::{Result, bail};

/// Evaluates `$body` with `$T` naming the Rust type that stores `$dtype`, which is not complex.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T => $body;
            Bool u8, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64,
            F16 half::f16, BF16 half::bf16, F32 f32, F64 f64, Text i32)
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::array::DType::$variant => {
                type $T = $type;
                $body
            })*
            #[allow(unreachable_patterns, reason = "a list may have every dtype")]
            dtype => unreachable!("{dtype} is stored as its parts here"),
        }
    };
}
pub(crate) use with_element;

/// The same for any dtype.
macro_rules! with_any_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            dtype if dtype.is_complex() => with_element!(dtype, $T => $body; C64 Complex32, C128 Complex64),
            dtype => with_element!(dtype, $T => $body),
        }
    };
}

/// A Rust type that stores a dtype's elements.
trait Element: Pod {
    fn from_scalar(scalar: &Scalar) -> Self;
    fn to_scalar(self) -> Scalar;
}

macro_rules! elements {
    ($variant:ident by $read:ident: $($type:ty => $narrow:expr),*) => {$(
        impl Element for $type {
            fn from_scalar(scalar: &Scalar) -> Self {
                $narrow(scalar.$read())
            }
            fn to_scalar(self) -> Scalar {
                Scalar::$variant(self.into())
            }
        }
    )*};
}
elements!(Int by as_int: i8 => |n| n as i8, i16 => |n| n as i16, i32 => |n| n as i32, i64 => |n| n as i64);
elements!(Int by as_int: u8 => |n| n as u8, u16 => |n| n as u16, u32 => |n| n as u32, u64 => |n| n as u64);
elements!(Float by as_f64: f16 => f16::from_f64, bf16 => bf16::from_f64, f32 => |x| x as f32, f64 => |x| x);

impl Element for Complex64 {
    fn from_scalar(scalar: &Scalar) -> Self {
        scalar.as_complex()
    }

    fn to_scalar(self) -> Scalar {
        Scalar::Complex(self)
    }
}

impl Element for Complex32 {
    fn from_scalar(scalar: &Scalar) -> Self {
        let value = scalar.as_complex();
        Complex32::new(value.re as f32, value.im as f32)
    }

    fn to_scalar(self) -> Scalar {
        Scalar::Complex(Complex64::new(self.re.into(), self.im.into()))
    }
}

/// Immutable, and cheap to clone.
#[derive(Clone)]
pub struct Array {
    pub(super) dtype: DType,
    pub(super) dims: Dims,
    pub(super) block: Rc<Block>,
}

impl Array {
    /// Copies elements that are already in the dtype's storage form.
    pub fn from_slice<T: Pod>(dtype: DType, dims: &[usize], elements: &[T]) -> Result<Array> {
        Array::filled_by(dtype, dims, |bytes| {
            bytes.copy_from_slice(bytemuck::cast_slice(elements));
            Ok(())
        })
    }

    /// An array whose bytes `fill` writes.
    pub fn filled_by(
        dtype: DType,
        dims: &[usize],
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Array> {
        let mut block = Block::new(element_count(dims)? * dtype.width())?;
        fill(block.bytes_mut())?;
        Ok(Array { dtype, dims: dims.into(), block: Rc::new(block) })
    }

    /// The elements that start a part of a mapped file, at a multiple of 8 bytes.
    pub fn mapped(dtype: DType, dims: &[usize], part: Bytes) -> Result<Array> {
        let block = match element_count(dims)? * dtype.width() {
            0 => Block::new(0)?,
            len => Block::mapped(part.slice(..len)),
        };
        Ok(Array { dtype, dims: dims.into(), block: Rc::new(block) })
    }

    /// Converts one scalar for each element, as [`Scalar::convert`] does.
    pub fn from_scalars(
        dtype: DType,
        dims: &[usize],
        scalars: impl IntoIterator<Item = Scalar>,
    ) -> Result<Array> {
        Array::filled_by(dtype, dims, |bytes| {
            with_any_element!(dtype, T => {
                let elements: &mut [T] = bytemuck::cast_slice_mut(bytes);
                for (element, scalar) in elements.iter_mut().zip(scalars) {
                    *element = T::from_scalar(&scalar.convert(dtype)?);
                }
            });
            Ok(())
        })
    }

    /// An array of one value.
    pub fn full(dtype: DType, dims: &[usize], scalar: Scalar) -> Result<Array> {
        let scalar = scalar.convert(dtype)?;
        Array::filled_by(dtype, dims, |bytes| {
            with_element!(dtype, T => bytemuck::cast_slice_mut(bytes).fill(T::from_scalar(&scalar)));
            Ok(())
        })
    }

    pub fn scalar(dtype: DType, scalar: Scalar) -> Result<Array> {
        Array::from_scalars(dtype, &[], [scalar])
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn bytes(&self) -> &[u8] {
        self.block.bytes()
    }

    /// `T` must be the dtype's storage type.
    pub fn elements<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// The element at a row-major index.
    pub fn get(&self, index: usize) -> Scalar {
        match self.dtype {
            DType::Bool => Scalar::Bool(self.bytes()[index] != 0),
            DType::Text => Scalar::Text(text::lookup(self.elements()[index])),
            dtype => with_any_element!(dtype, T => self.elements::<T>()[index].to_scalar()),
        }
    }

    /// The index along each axis of the element at a row-major position.
    pub fn index_of(&self, position: usize) -> Vec<usize> {
        let stride = |axis: usize| self.dims[axis + 1..].iter().product::<usize>();
        (0..self.dims.len()).map(|axis| position / stride(axis) % self.dims[axis]).collect()
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn convert(&self, dtype: DType) -> Result<Array> {
        if dtype == self.dtype {
            Ok(self.clone())
        } else {
            Array::from_scalars(dtype, &self.dims, self.scalars())
        }
    }

    pub fn reshape(&self, dims: &[usize]) -> Result<Array> {
        if element_count(dims)? != self.len() {
            bail!("{} values cannot fill the shape {dims:?}", self.len());
        }
        Ok(Array { dims: dims.into(), ..self.clone() })
    }

    /// A copy with the axes in reverse order.
    pub fn transposed(&self) -> Result<Array> {
        with_any_element!(self.dtype, T => {
            let view = ArrayViewD::from_shape(self.dims(), self.elements::<T>());
            let reversed = view.expect("dims match the data").reversed_axes();
            let elements: Vec<T> = reversed.iter().copied().collect();
            Array::from_slice(self.dtype, reversed.shape(), &elements)
        })
    }

    /// The dtype that plain values get when none is named.
    pub fn detected_dtype(&self, defaults: DefaultDTypes) -> DType {
        match self.dtype.kind() {
            Kind::Float => defaults.float,
            Kind::Complex => defaults.float.complex(),
            Kind::Int if self.scalars().all(|scalar| DType::I32.range().contains(&scalar.as_int())) => {
                defaults.int
            }
            _ => self.dtype,
        }
    }
}
