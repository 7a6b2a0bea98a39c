// Gaussian elimination with partial pivoting. Nothing writes a step's own column, so all can read it.
bool has_odd_swaps = false;
for (uint step = 0; step < side; step++) {
    uint best = step;
    $T largest = ${kernel}_abs(a[step][step]);
    for (uint row = step + 1; row < side; row++) {
        const $T size = ${kernel}_abs(a[row][step]);
        if (size > largest || isnan(size)) {
            best = row;
            largest = size;
        }
    }
    has_odd_swaps ^= best != step;
    const $Number pivot = a[best][step];
    if (lane == 0) pivots[step] = pivot;
    for (uint row = step + 1 + lane; row < side; row += $LANES)
        multipliers[row] = largest == 0 ? ($Number)0 : ${kernel}_div(a[row == best ? step : row][step], pivot);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint column = step + 1 + lane; column < width; column += $LANES) {
        const $Number top = a[best][column];
        a[best][column] = a[step][column];
        a[step][column] = top;
        for (uint row = step + 1; row < side; row++) a[row][column] -= ${kernel}_mul(multipliers[row], top);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
