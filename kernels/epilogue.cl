// Runs the fused epilogue on four neighbouring results of a matmul, or on those of them that exist.
INLINE void $kernel_finish($arguments, $Index product, $Signed down, $Signed across, $T4 products) {
    if (($M % $ROWS != 0 && down >= $M) || ($N % $COLUMNS != 0 && across >= $N)) return;
    $uniforms
    $Index row = (product * $M + down) * $N + across;
    if ($N % 4 == 0) {
        $whole
    } else {
        for (int left = min($N - across, ($Signed)4); left > 0; left--, row++, products = products.yzww) {
            $single
        }
    }
}
