// Adds the updates `b1` to the target `b2` at the indices `b0`. Each item owns one in $owners of the
// elements of a line of the target, and adds the updates that fall there in order. That needs no atomics,
// and gives the same sums on every run.
//! $parameters, $T        the buffers, and the element type
//! $items                 the number of work-items
//! $outer, $len, $inner   the shape of the target, whose middle axis is indexed
//! $count                 the number of updates to each line
//! $chunk_len             each chunk of this many updates goes to a copy of the target of its own
//! $PER_ELEMENT           whether each update has an index, rather than all lines sharing theirs
//! $is_held_back          whether a check has failed, if the target may be a variable's own memory
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    const ulong gid = (ulong)item.group_x * item.size_x + item.local_x;
    if (gid >= $items || $is_held_back) return;
    const ulong inner = gid % $inner;
    const ulong owner = gid / $inner % $owners;
    const ulong chunk_and_outer = gid / $inner / $owners;
    const ulong outer = chunk_and_outer % $outer;
    const ulong begin = chunk_and_outer / $outer * $chunk_len;
    for (ulong i = begin; i < min(begin + $chunk_len, (ulong)$count); i++) {
        const ulong update = (outer * $count + i) * $inner + inner;
        const ulong index = b0[$PER_ELEMENT ? update : i];
        if (index % $owners == owner) {
            __global $T *sum = b2 + (chunk_and_outer * $len + index) * $inner + inner;
            *sum = add_$T(*sum, b1[update]);
        }
    }
}
