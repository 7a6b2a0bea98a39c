// Each item owns some rows of one line of the target, and adds the updates that fall there in order.
// That needs no atomics, and gives the same sums on every run.
$work {
    __global const long *const indices = b0;
    __global const $T *const updates = b1;
    __global $T *const target = b2;
    const ulong item = (ulong)me.group * me.width + me.x;
    if (item >= $items) return;
    const ulong column = item % $inner, owner = item / $inner % $owners, outer = item / $inner / $owners;
    for (ulong position = 0; position < $count; position++) {
        const ulong from = (outer * $count + position) * $inner + column;
        const ulong index = indices[$per_element ? from : position];
        if (index % $owners == owner) {
            __global $T *sum = target + (outer * $len + index) * $inner + column;
            *sum = add_$T(*sum, updates[from]);
        }
    }
}
