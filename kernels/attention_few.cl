// Attention's products for four rows, as in decoding. No key or value is used twice, so they go straight from
// memory to registers. An item has one column of a tile, and the four rows are the elements of its vectors.
//! $spaces   attention_few_space.cl, for each
INLINE int ${kernel}_row_of(uint tid, int i) { return i; }
INLINE int ${kernel}_column_of(uint tid, int j) { return tid; }

INLINE void ${kernel}_all_reduce(const ${kernel}_Group group, float values[4], bool is_max) {
    __local ulong4 *const smem = group.smem;
    const uint tid = group.tid;
    const uint lane = tid;
    const uint lanes = $GROUP_SIZE;
    const uint lane_stride = 1;
    float4 four = (float4)(values[0], values[1], values[2], values[3]);
    #define COMBINE(a, b) (is_max ? fmax(a, b) : a + b)
    ALL_REDUCE_WARPS(float4, four, COMBINE)
    #undef COMBINE
    values[0] = four.x;
    values[1] = four.y;
    values[2] = four.z;
    values[3] = four.w;
}

// They follow the memory of the reductions.
#define WEIGHTS ((__local float4 *)group.smem + $GROUP_SIZE)
$spaces
#undef WEIGHTS
