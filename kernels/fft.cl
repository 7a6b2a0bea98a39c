// One pass of Stockham's FFT: transforms of $RADIX points each, which a group keeps in local memory between its stages.
//! src/plan/fft.rs describes the passes, and what they read and write.
//!
//! $parameters, $arguments   the buffers and extents, and their names
//! $T, $U                    the type of a complex number's parts, and of a position
//! $lines, $inner, $points   the short transforms, the stride along a whole one, and its length
//! $columns, $done           the short transforms in a whole one, and the product of the earlier passes' radices
//! $len                      the length of the signal. If it is not $points, the signal $IS_CHIRPED
//! $LINES, $ITEMS            the short transforms of a group, and the items that share each
//! $PITCH, $PADS             the distance between those in local memory, and whether it skips a place after each $PERIOD

// Where a short transform lies in its whole one.
typedef struct {
    bool is_active;
    $U outer, column, inner, phase;
} ${kernel}_Line;

INLINE ${kernel}_Line ${kernel}_line($parameters, const $U number) {
    const $U clamped = min(number, ($U)$lines - 1);
    const $U row = $DIV(clamped, $inner);
    const $U column = $MOD(row, $columns);
    const ${kernel}_Line line = {number == clamped, $DIV(row, $columns), column, $MOD(clamped, $inner), $MOD(column, $done)};
    return line;
}

INLINE uint ${kernel}_place(const uint slot, const uint point) {
    return slot * $PITCH + point + ($PADS ? point / $PERIOD : 0);
}

#if $IS_CHIRPED
// exp(-i pi position^2 / len). The angle is reduced in integers, which is exact.
INLINE ${T}2 ${kernel}_chirp($parameters, const $U position) {
    const $U square = position * position;
    const $T half_turns = ($T)(($S)$MOD(square, $chirp_period) - $len) * $reciprocal_len;
    return -twiddle_$T(half_turns);
}
#endif

INLINE ${T}2 ${kernel}_load($parameters, const ${kernel}_Line line, const uint point) {
    const $U position = line.column + point * ($U)$columns;
#if $READS_CHIRP
    return conj_$T(${kernel}_chirp($arguments, min(position, ($U)$points - position)));
#else
    if ($READS_SIGNAL && $IS_CHIRPED && position >= $len) return 0;
    const bool is_mirrored = $READS_HALF && 2 * position > $len;
    const $U at = (line.outer * $input_len + (is_mirrored ? $len - position : position)) * $inner + line.inner;
    ${T}2 value = $READS_REAL ? (${T}2)(b0[at], 0) : ((__global const ${T}2 *)b0)[at];
    // A real signal has no imaginary part at these frequencies, and NumPy ignores any.
    if ($READS_HALF && (position == 0 || 2 * position == $len)) value.y = 0;
    if ($READS_SIGNAL && is_mirrored != $is_inverse) value = conj_$T(value);
#if $READS_SIGNAL && $IS_CHIRPED
    value = complex_mul_$T(value, ${kernel}_chirp($arguments, position));
#elif $READS_PRODUCT
    value = conj_$T(complex_mul_$T(value, ((__global const ${T}2 *)b1)[position]));
#endif
    return value;
#endif
}

INLINE void ${kernel}_store($parameters, const ${kernel}_Line line, const uint point, ${T}2 value) {
    const $U position = (line.column - line.phase) * $RADIX + line.phase + point * ($U)$done;
    if (!line.is_active || ($DROPS_POINTS && position >= $output_len)) return;
#if $WRITES_SIGNAL && $IS_CHIRPED
    value = complex_mul_$T(conj_$T(value), ${kernel}_chirp($arguments, position));
#endif
    if ($WRITES_SIGNAL) value = ($is_inverse ? conj_$T(value) : value) * $scale;
    const $U at = (line.outer * $output_len + position) * $inner + line.inner;
    if ($WRITES_REAL) $output[at] = value.x;
    else ((__global ${T}2 *)$output)[at] = value;
}

$butterflies

INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    __local ${T}2 *const shared = (__local ${T}2 *)smem;
    $stages
}
