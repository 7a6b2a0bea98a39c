//! The products of attention_few.cl in one space.
//!
//! $SPACE, $DEPTH   its name, and the length of its vectors
//! $SHARERS         the items that share a vector in a weighted sum, with four elements each
//! $ROWS_START      where in local memory the rows' vectors lie, as [depth][row]
//! $STORED_ROWS     those of the four that may exist. The compiler drops the others' work
enum { ${kernel}_${SPACE}_HELD = 1, ${kernel}_${SPACE}_SUMS = 4 };

INLINE void ${kernel}_${SPACE}_hold($parameters, const ${kernel}_Group group, uint4 *held) {
    __local float *const rows = (__local float *)(group.smem + $ROWS_START);
    const int d = 4 * group.tid;
    if (d < $DEPTH) FOR_EACH(i, 4) {
        const ${S}4 four = ${kernel}_${SPACE}_load4(${kernel}_${SPACE}_row($arguments, group, i), d);
        store_smem_float(rows + 4 * d + i, $widen(four), 4, true);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// It adds in the order of attention_tiles_space.cl, which may do the backward pass.
INLINE void ${kernel}_${SPACE}_dots(
    $parameters, const ${kernel}_Group group, int tile, const uint4 *held, float dots[4][1]
) {
    __local const float4 *const rows = (__local const float4 *)(group.smem + $ROWS_START);
    const int line = min(tile + (int)group.tid, group.end - 1);
    __global const $S *const column = ${kernel}_${SPACE}_column($arguments, group, line);
    float4 sums = 0;
    #pragma unroll 16
    for (int d = 0; d < $DEPTH; d += 4) {
        const float4 four = $widen(${kernel}_${SPACE}_load4(column, d));
        sums = fma(rows[d], (float4)four.x, sums);
        sums = fma(rows[d + 1], (float4)four.y, sums);
        sums = fma(rows[d + 2], (float4)four.z, sums);
        sums = fma(rows[d + 3], (float4)four.w, sums);
    }
    dots[0][0] = sums.x;
    dots[1][0] = sums.y;
    dots[2][0] = sums.z;
    dots[3][0] = sums.w;
}

// Each set of sharers takes some of the columns, and `store` adds up the sets.
INLINE void ${kernel}_${SPACE}_accumulate(
    $parameters, const ${kernel}_Group group, int tile, float weights[4][1], float sums[4][4]
) {
    barrier(CLK_LOCAL_MEM_FENCE);
    WEIGHTS[group.tid] = (float4)(weights[0][0], weights[1][0], weights[2][0], weights[3][0]);
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll 16
    for (int n = 0; n < $SHARERS; n++) {
        const int at = group.tid / $SHARERS + n * ($COLUMNS / $SHARERS);
        // A load that has no branch around it need not wait for the one before.
        __global const $S *const column = ${kernel}_${SPACE}_column($arguments, group, min(tile + at, group.end - 1));
        const float4 loaded = $widen(${kernel}_${SPACE}_load4(column, group.tid % $SHARERS * 4));
        const float4 four = tile + at < group.end ? loaded : (float4)0;
        const float4 weight = WEIGHTS[at];
        const float down[4] = {weight.x, weight.y, weight.z, weight.w};
        const float across[4] = {four.x, four.y, four.z, four.w};
        FOR_EACH(i, 4) FOR_EACH(e, 4) sums[i][e] = fma(down[i], across[e], sums[i][e]);
    }
}

INLINE void ${kernel}_${SPACE}_store($parameters, const ${kernel}_Group group, float sums[4][4]) {
    FOR_EACH(i, $STORED_ROWS) {
        ${kernel}_reduce_lanes(group, sums[i], false, $SHARERS);
        if (group.first_row + i < $rows && group.tid < $SHARERS)
            ${kernel}_${SPACE}_store4(${kernel}_${SPACE}_result($arguments, group, i), 4 * group.tid, sums[i]);
    }
}
