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
    float4 sums = 0;
    if (tile + (int)group.tid < group.end) {
        __global const $S *const column = ${kernel}_${SPACE}_column($arguments, group, tile + group.tid);
        #pragma unroll 16
        for (int d = 0; d < $DEPTH; d += 4) {
            const float4 four = $widen(${kernel}_${SPACE}_load4(column, d));
            sums = fma(rows[d], (float4)four.x, sums);
            sums = fma(rows[d + 1], (float4)four.y, sums);
            sums = fma(rows[d + 2], (float4)four.z, sums);
            sums = fma(rows[d + 3], (float4)four.w, sums);
        }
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
    enum { SETS = $COLUMNS / $SHARERS, IN_FLIGHT = $SHARERS < 8 ? $SHARERS : 8 };
    for (int first = 0; first < $COLUMNS && tile + first < group.end; first += IN_FLIGHT * SETS) FOR_EACH(n, IN_FLIGHT) {
        const int at = first + n * SETS + group.tid / $SHARERS;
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

// The sets' sums take the place of all else in local memory.
INLINE void ${kernel}_${SPACE}_store($parameters, const ${kernel}_Group group, float sums[4][4]) {
    __local float4 *const of_sets = (__local float4 *)group.smem;
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(i, $STORED_ROWS) of_sets[i * $GROUP_SIZE + group.tid] = (float4)(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
    barrier(CLK_LOCAL_MEM_FENCE);
    const int sharer = group.tid % $SHARERS;
    for (int i = group.tid / $SHARERS; i < $STORED_ROWS && group.first_row + i < $rows; i += $GROUP_SIZE / $SHARERS) {
        float4 total = 0;
        #pragma unroll 16
        for (int set = 0; set < $GROUP_SIZE / $SHARERS; set++) total += of_sets[i * $GROUP_SIZE + set * $SHARERS + sharer];
        const float four[4] = {total.x, total.y, total.z, total.w};
        ${kernel}_${SPACE}_store4(${kernel}_${SPACE}_result($arguments, group, i), 4 * sharer, four);
    }
}

INLINE void ${kernel}_${SPACE}_prefetch($parameters, const ${kernel}_Group group) {
    #pragma unroll 1
    for (int line = group.begin + group.tid; line < min(group.end, group.begin + 4 * $COLUMNS); line += $COLUMNS)
        prefetch_to_l2(${kernel}_${SPACE}_column($arguments, group, line), $DEPTH * sizeof($S), 0, 1);
}
