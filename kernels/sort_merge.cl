// One pass of a stable merge sort, in global memory. Sorted runs of `p0` keys in `b0`, with their positions
// in `b1`, become runs of twice that in `b2` and `b3`. Each item makes $PER_ITEM neighbouring results.
//! $parameters            those buffers, and `p0`
//! $T, $Key               the type of the buffers of keys, and the unsigned type whose bits they hold
//! $lines, $len, $inner   the number of lines, their length, and the stride along one
//! $merge                 merge_path.cl
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    const long run = p0;
    const long gid = (long)item.group_x * item.size_x + item.local_x;
    const long items_per_line = ($len + $PER_ITEM - 1) / $PER_ITEM;
    if (gid >= $lines * items_per_line) return;
    const long line_start = gid / $inner / items_per_line * $len * $inner + gid % $inner;
    const long first = gid / $inner % items_per_line * $PER_ITEM;
    const long a_begin = first & -2 * run;
    const long b_begin = min(a_begin + run, (long)$len);
    const long end = min(b_begin + run, (long)$len);
    const long diagonal = first - a_begin;
    #define KEY_AT(position) as_$Key(b0[line_start + (position) * $inner])
    #define EMIT(i, key, position)                                                      \
        if (first + i < end) {                                                          \
            b2[line_start + (first + i) * $inner] = as_$T(key);                         \
            b3[line_start + (first + i) * $inner] = b1[line_start + position * $inner]; \
        }
    $merge
    #undef KEY_AT
    #undef EMIT
}
