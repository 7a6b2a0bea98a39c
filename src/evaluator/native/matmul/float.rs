//! The two types that matmuls compute in, each with its SIMD vector.

use std::ops::{Add, Mul};

use bytemuck::Pod;
use pulp::Simd;

pub trait Float: Pod + Default + From<u8> + Add<Output = Self> + Mul<Output = Self> {
    type Vector<S: Simd>: Pod;

    fn splat<S: Simd>(self, simd: S) -> Self::Vector<S>;
    fn mul_add<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
    /// Of all lanes of both.
    fn sum_of<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self;
}

macro_rules! float {
    ($T:ty, $Vector:ident, $splat:ident, $mul_add:ident, $add:ident, $sum:ident) => {
        impl Float for $T {
            type Vector<S: Simd> = S::$Vector;

            #[inline(always)]
            fn splat<S: Simd>(self, simd: S) -> S::$Vector {
                simd.$splat(self)
            }

            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, a: S::$Vector, b: S::$Vector, c: S::$Vector) -> S::$Vector {
                simd.$mul_add(a, b, c)
            }

            #[inline(always)]
            fn sum_of<S: Simd>(simd: S, a: S::$Vector, b: S::$Vector) -> $T {
                simd.$sum(simd.$add(a, b))
            }
        }
    };
}
float!(f32, f32s, splat_f32s, mul_add_e_f32s, add_f32s, reduce_sum_f32s);
float!(f64, f64s, splat_f64s, mul_add_e_f64s, add_f64s, reduce_sum_f64s);
