// The items that share a line each total a stretch of it, then scan it from the total of those before.
__kernel void $kernel(__global const $T *restrict source, __global $T *restrict result) {
    __local $T totals[$MOST_ITEMS];
    const uint lane = get_local_id($along), lanes = get_local_size($along);
    const uint place = get_local_id(1) * get_local_size(0) + get_local_id(0);
    const uint pitch = $along == 0 ? 1 : get_local_size(0);
    const ulong line = get_group_id(0) * get_local_size(1 - $along) + get_local_id(1 - $along);
    const ulong start = line / $inner * $len * $inner + line % $inner, stretch = ((ulong)$len + lanes - 1) / lanes;
    const ulong begin = lane * stretch, end = line < $lines ? min(begin + stretch, (ulong)$len) : 0;

    $T own = $identity, before = $identity;
    for (ulong at = begin; at < end; at++) own = $combine(own, source[start + at * $inner]);
    totals[place] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint other = lane; other > 0; other--) before = $combine(before, totals[place - other * pitch]);

    own = $identity;
    for (ulong at = begin; at < end; at++) {
        own = $combine(own, source[start + at * $inner]);
        result[start + at * $inner] = $combine(before, own);
    }
}
