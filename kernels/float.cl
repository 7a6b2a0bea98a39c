// The ops on $T that are not built in. src/evaluator/native/scalar_ops.rs says the same in Rust.
//! $T   a floating-point type

INLINE $T add_$T($T a, $T b) { return a + b; }
INLINE $T sub_$T($T a, $T b) { return a - b; }
INLINE $T mul_$T($T a, $T b) { return a * b; }
INLINE $T negate_$T($T x) { return -x; }
INLINE $T abs_$T($T x) { return fabs(x); }
INLINE $T sign_$T($T x) { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }
INLINE $T relu_$T($T x) { return x < 0 ? 0 : x; }
INLINE $T maximum_$T($T a, $T b) { return a > b || a != a ? a : b; }
INLINE $T minimum_$T($T a, $T b) { return a < b || a != a ? a : b; }
INLINE $T pow_$T($T a, $T b) { return pow(a, b); }
INLINE $T sigmoid_$T($T x) { return sizeof(x) == 4 ? quick_reciprocal(1 + exp(-x)) : 1 / (1 + exp(-x)); }
INLINE $T softplus_$T($T x) { return relu_$T(x) + log1p(exp(-fabs(x))); }

OUTLINED $T outlined_sin_$T($T x) { return sin(x); }
OUTLINED $T outlined_cos_$T($T x) { return cos(x); }
OUTLINED $T outlined_tan_$T($T x) { return tan(x); }

INLINE $T mod_$T($T a, $T b) {
    const $T remainder = fmod(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : copysign(remainder, b);
}

INLINE $T floor_div_$T($T a, $T b) {
    const $T remainder = fmod(a, b);
    return b == 0 ? a / b : rint((a - remainder) / b) - (remainder != 0 && (remainder < 0) != (b < 0));
}

// Stores four loaded elements of a matmul operand in a local tile that is laid out as [k][pitch].
INLINE void store_smem_$T(__local $T *to, ${T}4 value, int pitch, bool is_k_major) {
    if (is_k_major) {
        to[0] = value.x;
        to[pitch] = value.y;
        to[2 * pitch] = value.z;
        to[3 * pitch] = value.w;
    } else {
        *(__local ${T}4 *)to = value;
    }
}

// A complex number is a vector of its two parts.
INLINE ${T}2 conj_$T(${T}2 z) { return (${T}2)(z.x, -z.y); }
INLINE ${T}2 times_minus_i_$T(${T}2 z) { return (${T}2)(z.y, -z.x); }
INLINE ${T}2 complex_mul_$T(${T}2 a, ${T}2 b) { return (${T}2)(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x)); }
// exp(-i pi x).
INLINE ${T}2 twiddle_$T($T x) { return (${T}2)(cospi(x), -sinpi(x)); }
