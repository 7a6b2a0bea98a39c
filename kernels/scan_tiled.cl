// An inclusive scan of dense lines, from `b0` into `$output`. A group of $GROUP_SIZE items scans one
// segment of a line, a tile at a time, and each item scans $PER_ITEM neighbouring elements of the tile.
//! $parameters               the buffers. If a line has several segments, `b1` has the total of each
//! $T, $combine, $identity   the element type, the scan's operator, and its identity
//! $lines, $len              the number of lines, and their length
//! $segments, $segment_len   the same for the segments of one line
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    enum {
        PER_ITEM = $PER_ITEM,  // odd, so that neighbouring items meet different banks
        TILE = PER_ITEM * $GROUP_SIZE,
        BLOCK = 16,  // the items' totals are scanned in blocks of this many
    };
    __local $T *const tile = (__local $T *)smem;
    __local $T *const item_totals = tile + TILE;
    __local $T *const block_totals = item_totals + $GROUP_SIZE;
    const ulong line = item.group_x / $segments;
    const ulong segment = item.group_x % $segments;
    const ulong begin = line * $len + segment * $segment_len;
    const ulong end = min(begin + $segment_len, (line + 1) * $len);

    // The total of all that comes before the tile.
    $T carry = $identity;
#if $segments > 1
    const uint tid = item.local_x;
    const uint lane = tid;
    const uint lanes = $GROUP_SIZE;
    const uint lane_stride = 1;
    const bool has_fixed_lanes = true;
    for (ulong earlier = lane; earlier < segment; earlier += lanes)
        carry = $combine(carry, b1[earlier * $lines + line]);
    ALL_REDUCE_LANES($T, carry, $combine)
#endif
    for (ulong first = begin; first < end; first += TILE) {
        const uint count = min(end - first, (ulong)TILE);
        #pragma unroll
        for (uint i = 0; i < TILE; i += $GROUP_SIZE)
            tile[i + item.local_x] = i + item.local_x < count ? b0[first + i + item.local_x] : $identity;
        barrier(CLK_LOCAL_MEM_FENCE);

        $T scanned[PER_ITEM];
        #pragma unroll
        for (int i = 0; i < PER_ITEM; i++) {
            const $T previous = i == 0 ? ($T)$identity : scanned[max(i - 1, 0)];
            scanned[i] = $combine(previous, tile[item.local_x * PER_ITEM + i]);
        }
        item_totals[item.local_x] = scanned[PER_ITEM - 1];
        barrier(CLK_LOCAL_MEM_FENCE);

        // The item's exclusive prefix: the earlier items of its block, then the earlier blocks.
        $T prefix = $identity;
        $T tile_total = $identity;
        #pragma unroll
        for (uint other = 0; other < BLOCK - 1; other++) {
            const bool is_earlier = other < item.local_x % BLOCK;
            prefix = is_earlier ? $combine(prefix, item_totals[item.local_x / BLOCK * BLOCK + other])
                                : prefix;
        }
        if (item.local_x % BLOCK == BLOCK - 1)
            block_totals[item.local_x / BLOCK] = $combine(prefix, scanned[PER_ITEM - 1]);
        barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (uint block = 0; block < $GROUP_SIZE / BLOCK; block++) {
            if (block == item.local_x / BLOCK) prefix = $combine(carry, $combine(tile_total, prefix));
            tile_total = $combine(tile_total, block_totals[block]);
        }
        carry = $combine(carry, tile_total);

        #pragma unroll
        for (int i = 0; i < PER_ITEM; i++) tile[item.local_x * PER_ITEM + i] = $combine(prefix, scanned[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (uint i = 0; i < TILE; i += $GROUP_SIZE) {
            if (i + item.local_x < count) $output[first + i + item.local_x] = tile[i + item.local_x];
        }
    }
}
