// Runs the fused epilogue on four neighbouring results, of which the first `left` exist.
INLINE void $kernel_finish($arguments, $Index first, $T4 products, int left) {
    $uniforms
    if ($N % 4 == 0) {
        const $Index row = first;
        if (left > 0) {
            $whole
        }
    } else {
        for ($Index row = first; left > 0 && row < first + 4; row++, left--, products = products.yzww) {
            $single
        }
    }
}

// Each group computes a $TILE x $TILE tile of the result, and each item $PART x $PART of that in registers.
// Operands pass through two local buffers in turn, so that the next fetch overlaps the arithmetic.
// For small results, $SLICES teams of items share each stretch of the inner dimension.
__kernel GROUP_OF($ITEMS) void $kernel($arguments) {
    // Rows are padded against bank conflicts.
    enum { PITCH = $TILE + 4, STAGE = $DEPTH * PITCH, SIDE = $TILE / $PART, TEAM = SIDE * SIDE };
    enum { FETCHES = $TILE * $DEPTH / 4 / $ITEMS, BLOCKS = $PART / 4, GAP = $TILE / BLOCKS };
    __local $T4 memory[STAGE];
    __local $T *const tiles = (__local $T *)memory;

    const int item = get_local_id(0), member = item % TEAM, slice = item / TEAM;
    // 32 neighbouring items cover a block of 4 x 8, which reads less local memory than a strip would.
    const int x = SIDE == 16 ? member % 8 + member / 32 % 2 * 8 : member % SIDE;
    const int y = SIDE == 16 ? member / 8 % 4 + member / 64 * 4 : member / SIDE;
    const $Index group = get_group_id(0), batch = group / ($TILES_DOWN * $TILES_ACROSS);
    const int top = group / $TILES_ACROSS % $TILES_DOWN * $TILE, left = group % $TILES_ACROSS * $TILE;

    // Four elements are fetched along whichever axis is dense in memory.
    #define SIDE_OF(along_k, u) (along_k ? (item + u * $ITEMS) / ($DEPTH / 4) : (item + u * $ITEMS) % ($TILE / 4) * 4)
    #define DEPTH_OF(along_k, u) (along_k ? (item + u * $ITEMS) % ($DEPTH / 4) * 4 : (item + u * $ITEMS) / ($TILE / 4))
    #define FETCH_ONE(at, corner, extent, side_stride, k_stride, along_k, aligned, k, u) fetch_$T( \
        at[u], along_k ? k_stride : side_stride,                                                   \
        extent % $TILE == 0 && $K % $DEPTH == 0 ? 4                                                \
            : along_k ? (corner + SIDE_OF(along_k, u) < extent ? $K - k - DEPTH_OF(along_k, u) : 0) \
                      : (k + DEPTH_OF(along_k, u) < $K ? extent - corner - SIDE_OF(along_k, u) : 0), \
        aligned);                                                                                  \
        at[u] += (long)$DEPTH * k_stride;
    #define FETCH(k)                                                                               \
        _Pragma("unroll") for (int u = 0; u < FETCHES; u++) {                                      \
            next_a[u] = FETCH_ONE(a, top, $M, $a_side, $a_k, $a_along_k, $a_aligned, (k), u)       \
            next_b[u] = FETCH_ONE(b, left, $N, $b_side, $b_k, $b_along_k, $b_aligned, (k), u)      \
        }
    #define STAGE_ONE(tile, value, along_k, u) \
        stage_$T(tiles + (tile) * STAGE + DEPTH_OF(along_k, u) * PITCH + SIDE_OF(along_k, u), value, PITCH, along_k);
    #define STAGE_BOTH(turn)                                                                       \
        _Pragma("unroll") for (int u = 0; u < FETCHES; u++) {                                      \
            STAGE_ONE(turn, next_a[u], $a_along_k, u)                                              \
            STAGE_ONE(turn + 2, next_b[u], $b_along_k, u)                                          \
        }

    __global const $T *a[FETCHES], *b[FETCHES];
    #pragma unroll
    for (int u = 0; u < FETCHES; u++) {
        a[u] = $a_start + (long)(top + SIDE_OF($a_along_k, u)) * $a_side + (long)DEPTH_OF($a_along_k, u) * $a_k;
        b[u] = $b_start + (long)(left + SIDE_OF($b_along_k, u)) * $b_side + (long)DEPTH_OF($b_along_k, u) * $b_k;
    }
    $T4 next_a[FETCHES], next_b[FETCHES], sums[$PART][BLOCKS];
    #pragma unroll
    for (int i = 0; i < $PART * BLOCKS; i++) sums[i / BLOCKS][i % BLOCKS] = 0;

    FETCH(0) STAGE_BOTH(0)
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0, turn = 0; k < $K; k += $DEPTH) {
        if (k + $DEPTH < $K) { FETCH(k + $DEPTH) }
        #pragma unroll
        for (int step = 0; step < $DEPTH / $SLICES; step++) {
            const int line = (turn * STAGE + (step * $SLICES + slice) * PITCH) / 4;
            $T4 from_a[BLOCKS], from_b[BLOCKS];
            #pragma unroll
            for (int block = 0; block < BLOCKS; block++) {
                from_a[block] = memory[line + y + block * GAP / 4];
                from_b[block] = memory[line + STAGE / 2 + x + block * GAP / 4];
            }
            #pragma unroll
            for (int i = 0; i < $PART * BLOCKS; i++) {
                const int m = i / BLOCKS, n = i % BLOCKS;
                const $T4 four = from_a[m / 4];
                const $T factor = m % 4 == 0 ? four.x : m % 4 == 1 ? four.y : m % 4 == 2 ? four.z : four.w;
                sums[m][n] = fma(($T4)factor, from_b[n], sums[m][n]);
            }
        }
        // After the last stretch this stages stale values, which costs less than a branch.
        turn ^= 1;
        STAGE_BOTH(turn)
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    #define FINISH(down, across, value)                                                            \
        $kernel_finish($names, (batch * $M + top + (down)) * $N + left + (across), value,          \
            $M % $TILE == 0 && $N % $TILE == 0 ? 4 : top + (down) < $M ? $N - left - (across) : 0);
#if $SLICES == 1
    #pragma unroll
    for (int i = 0; i < $PART * BLOCKS; i++) {
        const int m = i / BLOCKS, n = i % BLOCKS;
        FINISH(4 * y + m % 4 + m / 4 * GAP, 4 * x + n * GAP, sums[m][n])
    }
#else
    // The teams' sums meet in the memory that held the operands.
    #pragma unroll
    for (int m = 0; m < 4; m++) memory[(slice * $TILE + 4 * y + m) * SIDE + x] = sums[m][0];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < $TILE * SIDE) {
        $T4 total = 0;
        #pragma unroll
        for (int team = 0; team < $SLICES; team++) total += memory[team * $TILE * SIDE + item];
        FINISH(item / SIDE, item % SIDE * 4, total)
    }
#endif
    #undef SIDE_OF
    #undef DEPTH_OF
    #undef FETCH_ONE
    #undef FETCH
    #undef STAGE_ONE
    #undef STAGE_BOTH
    #undef FINISH
}
