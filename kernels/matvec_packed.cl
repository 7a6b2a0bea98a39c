//! The products of matvec.cl with quantised matrices. It keeps the lanes' partial results in local memory.
//!
//! $Index, $parts       the unsigned type of positions, and the parts of a row
//! $ROWS                the rows of an item
//! $WORDS               the words of nibbles that a lane takes from a row at a time
//! $SPAN                the bytes whose low nibbles are one run of elements. Their high nibbles are the next run
//! $held                declarations of the shared vectors' values, for each quad
//! $shared_elements     statements that compute those, for the four elements from `col` on
//! $row_values          statements for a `row` that come before its reductions
//! $products            statements for the matrices at `col`, which add to the row's totals
//! $to_partials         statements that add those to the partial results, which a lane's first part starts
for ($Index part = lane; part < $parts; part += lanes) {
    const $Index nibble_byte = part * 4 * $WORDS;
    #define FOR_EACH_QUAD _Pragma("unroll") for (uint quad = 0; quad < 2 * $WORDS; quad++) { \
        const uint word = quad / 2, high = quad % 2; \
        const $Index col = nibble_byte + nibble_byte / $SPAN * $SPAN + high * $SPAN + 4 * word;
    $held
    FOR_EACH_QUAD
        $shared_elements
    END
    #pragma unroll
    for (uint own = 0; own < $ROWS; own++) {
        const $Index row = OWN_ROW;
        $row_values
        FOR_EACH_QUAD
            $products
        END
        $to_partials
    }
    #undef FOR_EACH_QUAD
}
