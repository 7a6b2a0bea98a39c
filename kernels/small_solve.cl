// Back substitution, with one item for each right-hand side.
//! $IS_TRIANGULAR   whether the matrix came as a triangle, with no elimination before this
for (uint column = side + lane; column < width && is_active; column += $LANES) {
    for (int row = side - 1; row >= 0; row--) {
        const $Number pivot = $IS_TRIANGULAR ? a[row][row] : pivots[row];
        if (${kernel}_abs(pivot) == 0) report_fault(fault, p0, matrix);
        $Number rest = a[row][column];
        for (uint known = row + 1; known < side; known++) rest -= ${kernel}_mul(a[row][known], a[known][column]);
        a[row][column] = ${kernel}_div(rest, pivot);
        const ulong stored_row = matrix * side + ($IS_REVERSED ? side - 1 - row : row);
        results[stored_row * $columns + first_column + column - side] = convert_$Stored(a[row][column]);
    }
}
