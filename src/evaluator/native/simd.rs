//! Macros that compile an inner loop several times: once for each SIMD level that the processor may turn out
//! to have, and once for each op. A function that such a loop calls gets the level only if it is inlined.

use pulp::{Simd, WithSimd};

/// Expands `$body` for each listed variant with `$name` as a constant, so that every loop is specialised.
macro_rules! specialised {
    ($value:expr, $name:ident: $enum:ident => $body:expr; $($variant:ident)*) => {
        match $value {
            $($enum::$variant => {
                const $name: $enum = $enum::$variant;
                $body
            })*
        }
    };
}
pub(super) use specialised;

/// Evaluates `$body` in code that is compiled for the processor's SIMD level.
macro_rules! vectorised {
    ($arch:expr, $body:expr) => {
        $arch.dispatch($crate::evaluator::native::simd::Vectorised(
            #[inline(always)]
            || $body,
        ))
    };
}
pub(super) use vectorised;

/// It starts a cache line. A vector that straddles two is slow to read back just after it is stored.
#[derive(Default)]
#[repr(align(64))]
pub struct Aligned<T>(pub T);

/// Calls its closure by reference, since a call by value goes through a function that is not inlined.
pub struct Vectorised<F>(pub F);

impl<F: FnMut()> WithSimd for Vectorised<F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, _: S) {
        self.0()
    }
}
