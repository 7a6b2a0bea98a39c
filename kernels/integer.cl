// The ops on $T. They go through $U, since signed overflow is undefined, and never trap.
// src/evaluator/native/scalar_ops.rs says the same in Rust.
//! $T, $U       an integer type, and the unsigned type of its size
//! $IS_SIGNED   whether the two differ

INLINE $T add_$T($T a, $T b) { return ($T)(($U)a + ($U)b); }
INLINE $T sub_$T($T a, $T b) { return ($T)(($U)a - ($U)b); }
INLINE $T mul_$T($T a, $T b) { return ($T)(($U)a * ($U)b); }
INLINE $T negate_$T($T x) { return sub_$T(0, x); }
INLINE $T abs_$T($T x) { return x > 0 || !$IS_SIGNED ? x : negate_$T(x); }
INLINE $T sign_$T($T x) { return x > 0 ? 1 : x == 0 ? 0 : -1; }
INLINE $T relu_$T($T x) { return x > 0 ? x : 0; }
INLINE $T maximum_$T($T a, $T b) { return max(a, b); }
INLINE $T minimum_$T($T a, $T b) { return min(a, b); }

INLINE $T mod_$T($T a, $T b) {
    const $T remainder = a % (b == 0 || ($IS_SIGNED && b == ($T)-1) ? 1 : b);
    return remainder != 0 && (remainder > 0) != (b > 0) ? remainder + b : remainder;
}

INLINE $T floor_div_$T($T a, $T b) {
    if (b == 0) return 0;
    if ($IS_SIGNED && b == ($T)-1) return negate_$T(a);
    return a / b - (a % b != 0 && (a > 0) != (b > 0));
}

INLINE $T pow_$T($T base, $T exponent) {
    if (relu_$T(exponent) != exponent && abs_$T(base) != 1) return 0;
    $T result = 1;
    for ($U bits = abs_$T(exponent); bits != 0; bits >>= 1) {
        if (bits & 1) result = mul_$T(result, base);
        base = mul_$T(base, base);
    }
    return result;
}
