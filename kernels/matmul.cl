// Each group computes a $ROWS x $COLUMNS tile of the result, and each item $PART_DOWN x $PART_ACROSS of that in registers.
// Operands pass through two local buffers in turn, so that the next fetch overlaps the arithmetic.
// For small results, $SLICES teams of items share each stretch of the inner dimension.
$work {
    enum { DOWN = $ROWS / $PART_DOWN, ACROSS = $COLUMNS / $PART_ACROSS, TEAM = DOWN * ACROSS };
    enum { BLOCKS_DOWN = $PART_DOWN / 4, BLOCKS_ACROSS = $PART_ACROSS / 4, STEPS = $DEPTH / $SLICES };
    // A tile is [k][side], with a gap after every fourth line against bank conflicts.
    #define LINE(k, side) ((k) * (side) + (k) / 4 * $GAP)
    enum { TILE_A = LINE($DEPTH, $ROWS), STAGE = TILE_A + LINE($DEPTH, $COLUMNS) };
    __local $T *const tiles = (__local $T *)memory;

    const uint item = me.x, member = item % TEAM, slice = $SLICES == 1 ? 0 : item / TEAM;
    // 32 neighbouring items cover a block of 4 x 8, which reads less local memory than a strip would.
    const uint x = ACROSS > 8 ? member % 8 + member / 32 % (ACROSS / 8) * 8 : member % ACROSS;
    const uint y = ACROSS > 8 ? member / 8 % 4 + member / (4 * ACROSS) * 4 : member / ACROSS;
    $corner

    #define FETCH(name, next, from, corner, k)                                                          \
        _Pragma("unroll") for (int u = 0; u < name##_FETCHES; u++) if (name##_is_busy(item, u))         \
            next[u] = name##_four(from, batch, corner + name##_side(item, u), k, name##_depth(item, u));
    #define FETCH_BOTH(k) FETCH($kernel_a, next_a, $a_start, top, k) FETCH($kernel_b, next_b, $b_start, left, k)
    #define PUT(name, next, tile, side, along_k)                                                        \
        _Pragma("unroll") for (int u = 0; u < name##_FETCHES; u++) if (name##_is_busy(item, u))         \
            stage_$T(tile + LINE((uint)name##_depth(item, u), side) + name##_side(item, u), $widen(next[u]), side, along_k);
    #define PUT_BOTH(turn)                                                                              \
        PUT($kernel_a, next_a, tiles + turn, $ROWS, $a_along_k)                                         \
        PUT($kernel_b, next_b, tiles + turn + TILE_A, $COLUMNS, $b_along_k)

    $S4 next_a[$kernel_a_FETCHES], next_b[$kernel_b_FETCHES];
    $T4 sums[$PART_DOWN][BLOCKS_ACROSS];
    #pragma unroll
    for (int i = 0; i < $PART_DOWN * BLOCKS_ACROSS; i++) sums[i / BLOCKS_ACROSS][i % BLOCKS_ACROSS] = 0;

    FETCH_BOTH(begin) PUT_BOTH(0)
    barrier(CLK_LOCAL_MEM_FENCE);
    int turn = 0;
    // Two turns at once make the places of both buffers constants.
    #pragma unroll $UNROLL
    for ($Signed k = begin + $DEPTH; k < end + $DEPTH; k += $DEPTH) {
        if (k < end) { FETCH_BOTH(k) }
        __local const $T *const own_a = tiles + turn + LINE(slice * STEPS, $ROWS) + 4 * y;
        __local const $T *const own_b = tiles + turn + TILE_A + LINE(slice * STEPS, $COLUMNS) + 4 * x;
        #pragma unroll
        for (int step = 0; step < STEPS; step++) {
            $T4 from_a[BLOCKS_DOWN], from_b[BLOCKS_ACROSS];
            #pragma unroll
            for (int m = 0; m < BLOCKS_DOWN; m++) from_a[m] = *(__local const $T4 *)(own_a + LINE(step, $ROWS) + m * 4 * DOWN);
            #pragma unroll
            for (int n = 0; n < BLOCKS_ACROSS; n++) from_b[n] = *(__local const $T4 *)(own_b + LINE(step, $COLUMNS) + n * 4 * ACROSS);
            #pragma unroll
            for (int i = 0; i < $PART_DOWN * BLOCKS_ACROSS; i++) {
                const int m = i / BLOCKS_ACROSS, n = i % BLOCKS_ACROSS;
                const $T4 four = from_a[m / 4];
                const $T factor = m % 4 == 0 ? four.x : m % 4 == 1 ? four.y : m % 4 == 2 ? four.z : four.w;
                sums[m][n] = fma(($T4)factor, from_b[n], sums[m][n]);
            }
        }
        // After the last stretch this stages stale values, which costs less than a branch.
        turn ^= STAGE;
        PUT_BOTH(turn)
        barrier(CLK_LOCAL_MEM_FENCE);
    }

#if $SLICES == 1
    #pragma unroll
    for (int i = 0; i < $PART_DOWN * BLOCKS_ACROSS; i++) {
        const int m = i / BLOCKS_ACROSS, n = i % BLOCKS_ACROSS;
        $kernel_finish($names, product, top + 4 * (y + m / 4 * DOWN) + m % 4, left + 4 * (x + n * ACROSS), sums[m][n]);
    }
#else
    // The teams' sums meet in the memory that held the operands, a block of each item at a time.
    __local $T4 *const shared = (__local $T4 *)memory;
    #pragma unroll
    for (int block = 0; block < BLOCKS_DOWN * BLOCKS_ACROSS; block++) {
        const int down = block / BLOCKS_ACROSS, across = block % BLOCKS_ACROSS;
        if (block > 0) barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (int m = 0; m < 4; m++) shared[slice * 4 * TEAM + (4 * y + m) * ACROSS + x] = sums[4 * down + m][across];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint own = item; own < 4 * TEAM; own += $SLICES * TEAM) {
            $T4 total = 0;
            #pragma unroll
            for (int team = 0; team < $SLICES; team++) total += shared[team * 4 * TEAM + own];
            $kernel_finish($names, product, top + own / ACROSS + 4 * down * DOWN, left + 4 * (own % ACROSS + across * ACROSS), total);
        }
    }
#endif
    #undef LINE
    #undef FETCH
    #undef FETCH_BOTH
    #undef PUT
    #undef PUT_BOTH
}
