//! One item's share of a stable merge of the sorted runs `a_begin..b_begin` and `b_begin..end`: the
//! $PER_ITEM results from the one numbered `diagonal` on. It reads keys with the macro `KEY_AT(position)`,
//! and hands over its result number `i` with `EMIT(i, key, position)`.
//!
//! $Index   the signed type of positions
//! $Key     the unsigned type of keys
{
    // Merge path: a binary search finds how many of the earlier results come from the first run.
    $Index low = max(diagonal - (end - b_begin), ($Index)0);
    $Index high = min(diagonal, b_begin - a_begin);
    while (low < high) {
        const $Index middle = (low + high) / 2;
        if (KEY_AT(a_begin + middle) <= KEY_AT(b_begin + diagonal - 1 - middle)) low = middle + 1;
        else high = middle;
    }
    $Index a = a_begin + low;
    $Index b = b_begin + diagonal - low;
    $Key a_key = KEY_AT(min(a, end - 1));
    $Key b_key = KEY_AT(min(b, end - 1));
    #pragma unroll
    for (int i = 0; i < $PER_ITEM; i++) {
        const bool takes_a = a < b_begin && (b >= end || a_key <= b_key);
        const $Index taken = takes_a ? a++ : b++;
        EMIT(i, takes_a ? a_key : b_key, taken)
        const $Key next_key = KEY_AT(min(taken + 1, end - 1));
        if (takes_a) a_key = next_key;
        else b_key = next_key;
    }
}
