//! One loop of reduce_packed.cl along its rows. It leaves each lane's results in local memory.
//!
//! $SPAN           the bytes whose low nibbles are one run of elements. Their high nibbles are the next run
//! $UNROLL         how far the loop is unrolled
//! $accumulators   their declarations, with one for each row
//! $row_body       statements for the row `row`, which is the item's number `r`
//! $quad_body      statements for the four elements from `col` on
//! $results        statements that write the accumulators of the row `r` to `partials`
{
    $accumulators
    #pragma unroll $UNROLL
    for ($Index iter = 0; iter < iters; iter++) {
        const $Index nibble_byte = (iter * $LANES + lane) * 4 * $WORDS;
        #pragma unroll
        for (uint r = 0; r < $ROWS; r++) {
            const $Index row = min(first_row + r, last_row);
            $row_body
            #pragma unroll
            for (uint quad = 0; quad < 2 * $WORDS; quad++) {
                const uint word = quad / 2, high = quad % 2;
                const $Index col = nibble_byte + nibble_byte / $SPAN * $SPAN + high * $SPAN + 4 * word;
                $quad_body
            }
        }
    }
    #pragma unroll
    for (uint r = 0; r < $ROWS; r++) {
        $results
    }
}
