// A $ROWS x $COLUMNS tile of a float64 matmul on Hopper's tensor cores, which round as fma does. Eight warps share
// it, in two rows. Operands pass through two local buffers in turn.
$work {
    enum { TILE_A = ($ROWS + 4) * ($DEPTH + 4), STAGE = TILE_A + ($COLUMNS + 4) * ($DEPTH + 4) };
    enum { WARP_ROWS = $ROWS / 2, WARP_COLUMNS = $COLUMNS / 4, ACROSS = WARP_COLUMNS / 8, BLOCKS = WARP_ROWS / 16 * ACROSS };
    __local $T *const tiles = (__local $T *)memory;
    const uint item = me.x, major = item % 32 / 4, minor = item % 4;
    const uint down = item / 128 * WARP_ROWS + major, across = item / 32 % 4 * WARP_COLUMNS;
    $corner

    // A tile runs the way that its operand does, in lines that are padded against bank conflicts.
    #define IN_A(side, k) ($a_along_k ? (side) * ($DEPTH + 4) + (k) : (k) * ($ROWS + 4) + (side))
    #define IN_B(side, k) (TILE_A + ($b_along_k ? (side) * ($DEPTH + 4) + (k) : (k) * ($COLUMNS + 4) + (side)))
    #define EACH(name) _Pragma("unroll") for (int u = 0; u < name##_FETCHES; u++)
    #define FETCH(name, next, from, corner, k) \
        EACH(name) next[u] = name##_four(from, batch, corner + name##_side(item, u), k, name##_depth(item, u));
    #define PUT(name, next, in_tile) \
        EACH(name) *(__local $T4 *)(tiles + turn + in_tile(name##_side(item, u), name##_depth(item, u))) = next[u];

    $T4 next_a[$kernel_a_FETCHES], next_b[$kernel_b_FETCHES];
    $T sums[BLOCKS][4] = {{0}};
    FETCH($kernel_a, next_a, $a_start, top, begin) FETCH($kernel_b, next_b, $b_start, left, begin)
    int turn = 0;
    #pragma unroll 1
    for ($Signed k = begin + $DEPTH; k < end + $DEPTH; k += $DEPTH, turn ^= STAGE) {
        PUT($kernel_a, next_a, IN_A) PUT($kernel_b, next_b, IN_B)
        barrier(CLK_LOCAL_MEM_FENCE);
        if (k < end) { FETCH($kernel_a, next_a, $a_start, top, k) FETCH($kernel_b, next_b, $b_start, left, k) }
        __local const $T *const a = tiles + turn + IN_A(down, minor), *const b = tiles + turn + IN_B(across + major, minor);
        #pragma unroll
        for (int i = 0; i < $DEPTH / 8 * BLOCKS; i++) {
            const int step = i / BLOCKS * 8, m = i % BLOCKS / ACROSS * 16, n = i % ACROSS * 8;
            $T *const own = sums[i % BLOCKS];
            asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+d"(own[0]), "+d"(own[1]), "+d"(own[2]), "+d"(own[3])
                : "d"(a[IN_A(m, step)]), "d"(a[IN_A(m + 8, step)]), "d"(a[IN_A(m, step + 4)]), "d"(a[IN_A(m + 8, step + 4)]),
                  "d"(b[IN_B(n, step) - TILE_A]), "d"(b[IN_B(n, step + 4) - TILE_A]));
        }
    }

    // An item has two results in each of two rows. It trades with its neighbour for four in one.
    const bool is_odd = item % 2;
    #pragma unroll
    for (int i = 0; i < BLOCKS; i++) {
        const $T2 upper = ($T2)(sums[i][0], sums[i][1]), lower = ($T2)(sums[i][2], sums[i][3]);
        const $T2 traded = as_$T2(trade_with_neighbour(as_uint4(is_odd ? upper : lower)));
        $kernel_finish($names, product, top + down + i / ACROSS * 16 + is_odd * 8, left + across + i % ACROSS * 8 + minor / 2 * 4,
            is_odd ? ($T4)(traded, lower) : ($T4)(upper, traded));
    }
    #undef IN_A
    #undef IN_B
    #undef EACH
    #undef FETCH
    #undef PUT
}
