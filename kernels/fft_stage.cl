//! One stage of a pass of fft.cl.
//!
//! $STAGE_RADIX, $BUTTERFLIES   the points of a butterfly, and the butterflies of a short transform
//! $SPAN                        the product of the earlier stages' radices
//! $ROUNDS                      the butterflies of one item
//! $IS_FIRST, $IS_LAST          whether it reads, and whether it writes, global memory
//! $IS_ACROSS_LINES             whether neighbouring items take neighbouring transforms, as strided ones want
//! $HAS_TWIDDLES                false for the first stage of the first pass
//! $half_turns                  2 / ($SPAN * $STAGE_RADIX)
// Butterflies of $STAGE_RADIX points.
{
    const uint slot = $IS_ACROSS_LINES ? item.local_x % $LINES : item.local_x / $ITEMS;
    const uint lane = $IS_ACROSS_LINES ? item.local_x / $LINES : item.local_x % $ITEMS;
    const ${kernel}_Line line = ${kernel}_line($arguments, ($U)item.group_x * $LINES + slot);
    ${T}2 values[$ROUNDS][$STAGE_RADIX];
    #pragma unroll
    for (uint round = 0; round < $ROUNDS; round++) {
        // A spare item repeats the last butterfly, and does not store it.
        const uint butterfly = min(lane + round * $ITEMS, $BUTTERFLIES - 1u);
        #pragma unroll
        for (uint leg = 0; leg < $STAGE_RADIX; leg++) {
            const uint point = butterfly + leg * $BUTTERFLIES;
            values[round][leg] = $IS_FIRST ? ${kernel}_load($arguments, line, point) : shared[${kernel}_place(slot, point)];
        }
    }
#if !$IS_FIRST && !$IS_LAST
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    #pragma unroll
    for (uint round = 0; round < $ROUNDS; round++) {
        const uint butterfly = lane + round * $ITEMS;
        const uint frequency = butterfly % $SPAN;
#if $HAS_TWIDDLES
        // Powers of four are computed afresh, so that rounding errors do not pile up.
        const $T angle = fma(($T)line.phase, $reciprocal_done, ($T)frequency) * $half_turns;
        ${T}2 powers[$STAGE_RADIX];
        #pragma unroll
        for (uint leg = 1; leg < $STAGE_RADIX; leg++) {
            const uint low = leg & (leg - 1) ? leg & -leg : leg / 2;
            const bool is_fresh = leg == 1 || leg == 4 || leg == 16;
            powers[leg] = is_fresh ? twiddle_$T(angle * leg) : complex_mul_$T(powers[low], powers[leg - low]);
            values[round][leg] = complex_mul_$T(values[round][leg], powers[leg]);
        }
#endif
        ${kernel}_butterfly_$STAGE_RADIX(values[round]);
        #pragma unroll
        for (uint leg = 0; leg < $STAGE_RADIX; leg++) {
            const uint point = (butterfly - frequency) * $STAGE_RADIX + frequency + leg * $SPAN;
            if ($BUTTERFLIES % $ITEMS != 0 && butterfly >= $BUTTERFLIES) continue;
            if ($IS_LAST) ${kernel}_store($arguments, line, point, values[round][leg]);
            else shared[${kernel}_place(slot, point)] = values[round][leg];
        }
    }
#if !$IS_LAST
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
