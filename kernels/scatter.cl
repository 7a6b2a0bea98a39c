// Each item owns some rows of one line of a target, and adds the updates that fall there in order. That needs
// no atomics, and gives the same sums on every run. Each part of the updates has a target of its own.
$work {
    const ulong item = (ulong)me.group * me.width + me.x;
    if (item >= $items) return;
    const ulong column = item % $inner, owner = item / $inner % $owners, slab = item / $inner / $owners;
    const ulong outer = slab % $outer, begin = slab / $outer * $part_len;
    for (ulong position = begin; position < min(begin + $part_len, (ulong)$count); position++) {
        const ulong from = (outer * $count + position) * $inner + column;
        const ulong index = b0[$per_element ? from : position];
        if (index % $owners == owner) {
            __global $T *sum = b2 + (slab * $len + index) * $inner + column;
            *sum = add_$T(*sum, b1[from]);
        }
    }
}
