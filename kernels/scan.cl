// A group scans one segment of a dense line, a tile at a time. Each item takes a short run of the tile.
$work {
    enum { RUN = $RUN, TILE = RUN * $ITEMS };
    // RUN is odd, so that neighbouring items meet different banks.
    __local $T *const tile = (__local $T *)memory, *const runs = tile + TILE, *const teams = runs + $ITEMS;
    const ulong line = me.group / $segments, segment = me.group % $segments;
    const ulong begin = line * $len + segment * $segment_len, end = min(begin + $segment_len, (line + 1) * $len);

    $T carried = $identity;
#if $segments > 1
    const uint lane = me.x, lanes = $ITEMS, pitch = 1, place = lane;
    const bool has_fixed_lanes = true;
    for (ulong earlier = lane; earlier < segment; earlier += lanes) carried = $combine(carried, b1[earlier * $lines + line]);
    JOIN_LANES($T, carried, $combine)
#endif
    for (ulong first = begin; first < end; first += TILE) {
        const uint count = min(end - first, (ulong)TILE);
        #pragma unroll
        for (uint at = 0; at < TILE; at += $ITEMS) tile[at + me.x] = at + me.x < count ? b0[first + at + me.x] : $identity;
        barrier(CLK_LOCAL_MEM_FENCE);
        $T own[RUN];
        #pragma unroll
        for (int at = 0; at < RUN; at++) own[at] = $combine(at == 0 ? ($T)$identity : own[max(at - 1, 0)], tile[me.x * RUN + at]);
        runs[me.x] = own[RUN - 1];
        barrier(CLK_LOCAL_MEM_FENCE);

        // The total of the runs before this one: those of its team of 16, then those of earlier teams.
        $T before = $identity, whole = $identity;
        #pragma unroll
        for (uint other = 0; other < 15; other++) before = other < me.x % 16 ? $combine(before, runs[me.x / 16 * 16 + other]) : before;
        if (me.x % 16 == 15) teams[me.x / 16] = $combine(before, own[RUN - 1]);
        barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (uint team = 0; team < $ITEMS / 16; team++) {
            if (team == me.x / 16) before = $combine(carried, $combine(whole, before));
            whole = $combine(whole, teams[team]);
        }
        carried = $combine(carried, whole);
        #pragma unroll
        for (int at = 0; at < RUN; at++) tile[me.x * RUN + at] = $combine(before, own[at]);
        barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (uint at = 0; at < TILE; at += $ITEMS) if (at + me.x < count) $result[first + at + me.x] = tile[at + me.x];
    }
}
