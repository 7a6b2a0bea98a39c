// The determinants, then their signs, then the logarithms of their magnitudes.
//! $LN_2   the logarithm of 2
if (lane == 0 && is_active) {
    $Number sign = ${kernel}_from_real(has_odd_swaps ? -1 : 1);
    // The magnitude is `fraction * 2 ** exponent`, so that it cannot overflow on the way.
    $T fraction = 1;
    int exponent = 0;
    bool is_singular = false;
    for (uint step = 0; step < side; step++) {
        const $T size = ${kernel}_abs(pivots[step]);
        is_singular |= size == 0;
        const bool is_real = fabs(${kernel}_real(pivots[step])) == size;
        const $Number unit = is_real ? ${kernel}_from_real(copysign(($T)1, ${kernel}_real(pivots[step]))) : pivots[step] / size;
        sign = ${kernel}_mul(sign, unit);
        int own_exponent, carry;
        fraction = frexp(fraction * frexp(size, &own_exponent), &carry);
        exponent += own_exponent + carry;
    }
    results[matrix] = is_singular ? ($Stored)0 : convert_$Stored(${kernel}_ldexp(sign * fraction, exponent));
    results[$count + matrix] = is_singular ? ($Stored)0 : convert_$Stored(sign);
    const ulong logarithms = ($IS_COMPLEX ? 4 : 2) * (ulong)$count;
    $output[logarithms + matrix] = is_singular ? -INFINITY : log(2 * fraction) + (exponent - 1) * $LN_2;
}
