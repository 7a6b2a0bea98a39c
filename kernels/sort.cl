// One round of a merge sort of positions: runs of `width` become runs of twice that. Each item finds
// where its element goes by counting the elements of the other run that come before it.
$work {
    __global const $T *const keys = b0;
    __global const long *const from = b1;
    __global long *const to = b2;
    const long width = p0, item = (long)me.group * me.width + me.x;
    if (item >= $size) return;
    const long rank = item / $inner % $len, start = item - rank * $inner;
    const long own = width == 1 ? rank : from[item];
    const $T key = keys[start + own * $inner];

    const bool is_second = rank / width % 2 == 1;
    const long pair = rank - rank % (2 * width), other = min(is_second ? pair : pair + width, (long)$len);
    long low = other, high = min(other + width, (long)$len);
    while (low < high) {
        const long middle = (low + high) / 2;
        const $T rival = keys[start + (width == 1 ? middle : from[start + middle * $inner]) * $inner];
        // NaN sorts last, and equal keys keep their order.
        const bool is_before = is_second ? key != key || rival <= key : rival == rival && !(key <= rival);
        if (is_before) low = middle + 1; else high = middle;
    }
    to[start + (pair + rank % width + low - other) * $inner] = own;
}
