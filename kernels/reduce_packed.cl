// A fused kernel that sums products with the rows of quantised matrices. `$LANES` items share `$ROWS` neighbouring rows,
// so that each of them loads an element of the other factor once for all those.
//! $parameters       the kernel's buffers, scalars and extents
//! $Index            the unsigned type of positions
//! $rows, $row_len   the number of rows, and their length
//! $GROUP_SIZE       the items in a work-group
//! $WORDS            the words of nibbles that a lane takes from a row in each iteration
//! $has_even_parts   whether it is known that all lanes make as many iterations
//! $prefetches       a statement for each matrix, which asks for its `row`
//! $uniforms         statements that are the same for every element
//! $passes           reduce_packed_loop.cl and reduce_packed_fold.cl, for each pass along the rows
//! $finish           statements for a whole row, with its stores
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    const uint lane = item.local_x % $LANES;
    const $Index first_row = (($Index)item.group_x * ($GROUP_SIZE / $LANES) + item.local_x / $LANES) * $ROWS;
    // Items past the last row repeat it, and store nothing.
    const $Index last_row = $rows - 1;
    const $Index parts = $row_len / (8 * $WORDS);
    const $Index iters = $has_even_parts ? parts / $LANES : (parts + $LANES - 1 - lane) / $LANES;
    // This item's lanes have a line here for each row of each reduction.
    __local float *const partials = (__local float *)smem + item.local_x - lane;
    {
        // The rows are then on their way during a pass over the vector alone, and in later iterations.
        const $Index row = min(first_row + lane % $ROWS, last_row);
        $prefetches
    }
    $uniforms
    $passes
    if (lane < $ROWS && first_row + lane <= last_row) {
        const uint r = lane;
        const $Index row = first_row + r;
        $finish
    }
}
