//! One pass of reduce.cl along a row, with a fixed number of lanes and so of iterations. The lanes take the
//! row's vectors round robin, and then at most one scalar each.
//!
//! $Index         the unsigned type of positions
//! $WIDTH         the elements in a vector
//! $ITERS         the most vectors that a lane takes
//! $full_iters    how many of them every lane has
//! $vector_body   statements for the vector that starts at `col`
//! $scalar_body   statements for the one element at `col`
if (is_active) {
    // Unrolled, so that what is cached for later passes stays in registers.
    #pragma unroll
    for (uint iter = 0; iter < $ITERS; iter++) {
        if (iter < $full_iters || iter * lanes + lane < vectors) {
            const $Index col = head + (iter * lanes + lane) * $WIDTH;
            $vector_body
        }
    }
    if (lane < scalars) {
        const $Index iter = $ITERS;
        const $Index col = lane + (lane < head ? 0 : vectors * $WIDTH);
        $scalar_body
    }
}
