//! One pass of reduce.cl along a row, as a loop. The row's lanes take its vectors, and then its scalars,
//! round robin.
//!
//! $Index         the unsigned type of positions
//! $WIDTH         the elements in a vector
//! $UNROLL        how far the loop is unrolled
//! $vector_body   statements for the vector that starts at `col`
//! $scalar_body   statements for the one element at `col`
{
    // No branch surrounds these loops, since PoCL may run such a loop for items that the branch leaves out.
    const $Index iters = is_active ? (vectors + lanes - 1 - lane) / lanes : 0;
    #pragma unroll $UNROLL
    for ($Index iter = 0; iter < iters; iter++) {
        const $Index col = begin + head + (iter * lanes + lane) * $WIDTH;
        $vector_body
    }
    // The head and the tail are each shorter than a vector.
    for (uint first = 0; first < 2 * $WIDTH - 2; first += lanes) {
        const uint scalar = first + lane;
        if (scalar < (is_active ? scalars : 0)) {
            const $Index col = begin + scalar + (scalar < head ? 0 : vectors * $WIDTH);
            $scalar_body
        }
    }
}
