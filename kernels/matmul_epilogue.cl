// Runs the fused epilogue on the four results from (`m`, `n`) on, or on those of them that exist.
//! $parameters        the kernel's buffers and scalars
//! $Index, $Signed    the types of positions
//! $T                 the type of the accumulators
//! $m, $n             the shape of a result
//! $TILE_M, $TILE_N   the shape of a tile
//! $uniforms          statements that are the same for every element
//! $vector_body       statements for the four results in `acc`, from the position `row` on
//! $scalar_body       statements for the first of them alone
INLINE void ${kernel}_epilogue($parameters, $Index matrix, $Signed m, $Signed n, ${T}4 acc) {
    if (($m % $TILE_M != 0 && m >= $m) || ($n % $TILE_N != 0 && n >= $n)) return;
    $uniforms
    $Index row = (matrix * $m + m) * $n + n;
    if ($n % 4 == 0) {
        $vector_body
    } else {
        for (int remaining = min($n - n, ($Signed)4); remaining > 0; remaining--, row++, acc = acc.yzww) {
            $scalar_body
        }
    }
}
