// A $ROWS x $COLUMNS tile of a matmul on Hopper's tensor cores. The first items multiply, 128 of them for each
// 64 rows. The last $FEEDERS fill a ring of $STAGES stages for them, and signals say which are full or free.
$work {
    enum { WORKERS = 2 * $ROWS, PLANE_A = 2 * $ROWS * $DEPTH, PLANE_B = 2 * $COLUMNS * $DEPTH };
    enum { STAGE = $PIECES * (PLANE_A + PLANE_B), PITCH = $COLUMNS + 8 };
    const uint full = shared_address(memory), free = full + 8 * $STAGES, ring = (free + 8 * $STAGES + 1023) & ~1023u;
    __local float *const results = (__local float *)((__local uchar *)memory + (ring - full));

    $corner
    const uint turns = (end - begin + $DEPTH - 1) / $DEPTH;

    if (me.x < $STAGES) {
        prepare_signal(full + 8 * me.x, $FEEDERS);
        prepare_signal(free + 8 * me.x, WORKERS / 32);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    // Through a shuffle, so that the compiler knows it to be the same in a whole warp.
    uint team;
    asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(team) : "r"(me.x / 128));

    if (team >= WORKERS / 128) {
        const uint item = (me.x - WORKERS) % $FEEDERS;
        #define EACH(name) _Pragma("unroll") for (int u = 0; u < name##_FETCHES; u++)
        #define IN_TILE(name, along_k) place_in_tile(name##_side(item, u), name##_depth(item, u), $DEPTH, along_k)
#if $PIECES == 1
        #define COPY(name, to, from, corner, extent, along_k, is_ragged) EACH(name) {                      \
            const $Signed side = corner + name##_side(item, u), k = begin + turn * $DEPTH;                 \
            const int depth = name##_depth(item, u);                                                       \
            const int count = is_ragged ? min(along_k ? $K - k - depth : extent - side, ($Signed)8) : 8;   \
            const bool exists = name##_exists(batch, side, k, depth);                                      \
            start_copy(to + IN_TILE(name, along_k), from + (exists ? name##_place(batch, side, k, depth) : 0), exists ? 2 * count : 0); \
        }
        #pragma unroll 1
        for (uint turn = 0; turn < turns; turn++) {
            const uint stage = ring + turn % $STAGES * STAGE;
            await_signal(free + turn % $STAGES * 8, turn / $STAGES - 1);
            COPY($kernel_a, stage, $a_start, top, $M, $a_along_k, $a_is_ragged)
            COPY($kernel_b, stage + PLANE_A, $b_start, left, $N, $b_along_k, $b_is_ragged)
            raise_signal_after_copies(full + turn % $STAGES * 8);
        }
        #undef COPY
#else
        #define FETCH(name, into, from, corner, k) \
            EACH(name) into[u] = name##_four(from, batch, corner + name##_side(item, u), k, name##_depth(item, u));
        float4 now_a[$kernel_a_FETCHES], now_b[$kernel_b_FETCHES], next_a[$kernel_a_FETCHES], next_b[$kernel_b_FETCHES];
        FETCH($kernel_a, next_a, $a_start, top, begin)
        FETCH($kernel_b, next_b, $b_start, left, begin)
        #pragma unroll 1
        for (uint turn = 0; turn < turns; turn++) {
            EACH($kernel_a) now_a[u] = next_a[u];
            EACH($kernel_b) now_b[u] = next_b[u];
            if (turn + 1 < turns) {
                const $Signed k = begin + (turn + 1) * $DEPTH;
                FETCH($kernel_a, next_a, $a_start, top, k)
                FETCH($kernel_b, next_b, $b_start, left, k)
            }
            const uint stage = ring + turn % $STAGES * STAGE;
            await_signal(free + turn % $STAGES * 8, turn / $STAGES - 1);
            EACH($kernel_a) put_pieces(stage + IN_TILE($kernel_a, $a_along_k), PLANE_A, now_a[u]);
            EACH($kernel_b) put_pieces(stage + 3 * PLANE_A + IN_TILE($kernel_b, $b_along_k), PLANE_B, now_b[u]);
            raise_signal(full + turn % $STAGES * 8);
        }
        #undef FETCH
#endif
        #undef EACH
        #undef IN_TILE
    } else {
        #define SUMS $sums
        // Adds the product of a piece of each operand over 16 of the inner dimension, or starts anew with it.
        #define MULTIPLY(piece_a, piece_b, step, adds) asm volatile(                                       \
            LATER "wgmma.mma_async.sync.aligned.m64n$COLUMNSk16.f32.$type.$type $registers, " #adds ", 1, 1, $transposes;" : SUMS \
            : "l"(a + (piece_a * PLANE_A + step * ($a_along_k ? 32 : 2048)) / 16),                         \
              "l"(b + (piece_b * PLANE_B + step * ($b_along_k ? 32 : 2048)) / 16) : "memory");
        float sums[$COLUMNS / 2], totals[$COLUMNS / 2];
        #pragma unroll
        for (int i = 0; i < $COLUMNS / 2; i++) sums[i] = totals[i] = 0;
        #pragma unroll 1
        for (uint turn = 0; turn < turns; turn++) {
            const uint stage = ring + turn % $STAGES * STAGE;
            const ulong a = describe_tile(stage + team * 128 * $DEPTH, $DEPTH, $a_along_k);
            const ulong b = describe_tile(stage + $PIECES * PLANE_A, $DEPTH, $b_along_k);
            await_signal(full + turn % $STAGES * 8, turn / $STAGES);
            show_to_cores();
            asm volatile(LATER "wgmma.fence.sync.aligned;" : SUMS :: "memory");
#if $PIECES == 1
            MULTIPLY(0, 0, 0, 1) MULTIPLY(0, 0, 1, 1) MULTIPLY(0, 0, 2, 1) MULTIPLY(0, 0, 3, 1)
            asm volatile(LATER "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (turn > 0 && me.x % 32 == 0) raise_signal(free + (turn - 1) % $STAGES * 8);
#else
            // The cores truncate as they add, so the smallest products go first, and the totals are kept outside.
            // The three products that are left out are below float32's last place.
            MULTIPLY(2, 0, 0, 0) MULTIPLY(2, 0, 1, 1) MULTIPLY(0, 2, 0, 1) MULTIPLY(0, 2, 1, 1)
            MULTIPLY(1, 1, 0, 1) MULTIPLY(1, 1, 1, 1) MULTIPLY(1, 0, 0, 1) MULTIPLY(1, 0, 1, 1)
            MULTIPLY(0, 1, 0, 1) MULTIPLY(0, 1, 1, 1) MULTIPLY(0, 0, 0, 1) MULTIPLY(0, 0, 1, 1)
            asm volatile(LATER "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
            if (me.x % 32 == 0) raise_signal(free + turn % $STAGES * 8);
            #pragma unroll
            for (int i = 0; i < $COLUMNS / 2; i++) totals[i] += sums[i];
#endif
        }
        // The results take the ring's place, once no worker reads that.
        asm volatile(LATER "wgmma.wait_group.sync.aligned 0; bar.sync 1, %$sum_count;" : SUMS : "n"(WORKERS) : "memory");
        __local float *const own = results + (me.x / 32 * 16 + me.x % 32 / 4) * PITCH + me.x % 4 * 2;
        #pragma unroll
        for (int i = 0; i < $COLUMNS / 2; i += 2) {
            *(__local float2 *)(own + i / 2 % 2 * 8 * PITCH + i / 4 * 8) = $PIECES == 1
                ? (float2)(sums[i], sums[i + 1])
                : (float2)(totals[i], totals[i + 1]) * (1 / PIECE_SCALE / PIECE_SCALE);
        }
        #undef SUMS
        #undef MULTIPLY
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    #pragma unroll 2
    for (uint own = me.x; own < $ROWS * $COLUMNS / 4; own += WORKERS + $FEEDERS) {
        const int down = own / ($COLUMNS / 4), across = own % ($COLUMNS / 4) * 4;
        float4 products = *(__local float4 *)(results + down * PITCH + across);
#if $PIECES > 1
        // Pieces turn an infinity into NaN, and overflow early. Such results are made again in plain float32.
        if (!isfinite((products.x + products.y) + (products.z + products.w))) {
            products = 0;
            for ($Signed k = begin; k < end && !all(isnan(products)); k++) {
                #define FROM_B(by) $kernel_b_one($b_start, batch, left + across + by, k, 0)
                const float factor = $kernel_a_one($a_start, batch, top + down, k, 0);
                products = fma((float4)factor, (float4)(FROM_B(0), FROM_B(1), FROM_B(2), FROM_B(3)), products);
                #undef FROM_B
            }
        }
#endif
        $kernel_finish($names, product, top + down, left + across, products);
    }
}
