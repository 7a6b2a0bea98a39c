// With the order that sorts the indices, the first of each run of equal ones adds up that run's updates.
$work {
    const ulong item = (ulong)me.group * me.width + me.x;
    if (item >= $items) return;
    const ulong column = item % $inner, first = item / $inner % $count, outer = item / $inner / $count;
    const long index = b0[b2[first]];
    if (first > 0 && b0[b2[first - 1]] == index) return;
    __global $T *const target = b3 + (outer * $len + index) * $inner + column;
    $T sum = *target;
    for (ulong rank = first; rank < $count && b0[b2[rank]] == index; rank++) {
        sum = add_$T(sum, b1[(outer * $count + b2[rank]) * $inner + column]);
    }
    *target = sum;
}
