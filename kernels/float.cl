// The ops on $T that are not built in. src/evaluator/native/number.rs says the same in Rust.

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
INLINE $T sigmoid_$T($T x) { return 1 / (1 + exp(-x)); }
INLINE $T softplus_$T($T x) { return relu_$T(x) + log1p(exp(-fabs(x))); }

INLINE $T mod_$T($T a, $T b) {
    const $T rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : copysign(rest, b);
}

INLINE $T floor_div_$T($T a, $T b) {
    const $T rest = fmod(a, b);
    return b == 0 ? a / b : rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

// Puts four fetched elements into a tile that is laid out as [k][pitch].
INLINE void stage_$T(__local $T *at, $T4 value, int pitch, bool along_k) {
    if (along_k) {
        at[0] = value.x; at[pitch] = value.y; at[2 * pitch] = value.z; at[3 * pitch] = value.w;
    } else {
        *(__local $T4 *)at = value;
    }
}
