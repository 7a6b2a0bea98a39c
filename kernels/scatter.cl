// Each item owns some rows of one line of the target, and adds the updates that fall there in order.
// That needs no atomics, and gives the same sums on every run.
__kernel void $kernel(__global const long *indices, __global const $T *updates, __global $T *target) {
    const ulong item = get_global_id(0);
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
