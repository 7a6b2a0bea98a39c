// Loads that run down the result pass through local tiles, so that both they and the stores are dense.
$work {
    enum { PITCH = $TILE + 1, STEP = $ITEMS / $TILE };
    const $Index top = me.group / $TILES_ACROSS * ($Index)$TILE, left = me.group % $TILES_ACROSS * ($Index)$TILE;
    $tiles
    // Places past an edge repeat the last one, so that no load waits on a branch.
    #define WITHIN(place, extent) (extent % $TILE == 0 ? place : min(place, ($Index)extent - 1))
    #pragma unroll
    for (uint turn = 0; turn < $TILE / STEP; turn++) {
        const uint down = me.x % $TILE, across = me.x / $TILE + turn * STEP;
        const $Index row = WITHIN(top + down, $rows), at = WITHIN(left + across, $row_len);
        $stage
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    $uniforms
    #pragma unroll $unroll
    for (uint turn = 0; turn < $TILE / STEP; turn++) {
        const uint down = me.x / $TILE + turn * STEP, across = me.x % $TILE;
        const $Index row = WITHIN(top + down, $rows), at = WITHIN(left + across, $row_len);
        $lines
        if (row == top + down && at == left + across) {
            $stores
        }
    }
    #undef WITHIN
}
