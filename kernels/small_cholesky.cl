// Each step makes one column of the factor, and takes its outer product from the rest of the lower triangle.
for (uint step = 0; step < side; step++) {
    const $T square = ${kernel}_real(a[step][step]);
    if (lane == 0 && !(square > 0 && isfinite(square))) report_fault(fault, p0, matrix);
    const $T root = sqrt(square);
    if (lane == 0) pivots[step] = ${kernel}_from_real(root);
    for (uint row = step + 1 + lane; row < side; row += $LANES) a[row][step] /= root;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint column = step + 1 + lane; column < side; column += $LANES) {
        const $Number factor = ${kernel}_conj(a[column][step]);
        for (uint row = column; row < side; row++) a[row][column] -= ${kernel}_mul(a[row][step], factor);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
for (uint column = lane; column < side && is_active; column += $LANES) {
    for (uint row = 0; row < side; row++) {
        const $Number element = row > column ? a[row][column] : row == column ? pivots[row] : ($Number)0;
        results[(matrix * side + row) * side + column] = convert_$Stored(element);
    }
}
