// A stable merge sort of keys and their positions. The first launch turns keys into unsigned integers in the
// same order, with NaN last. Each item then makes EACH neighbouring results of a merge.
#define EACH $EACH
#define FOR_EACH _Pragma("unroll") for (int turn = 0; turn < EACH; turn++)

// Merges the runs `a..b` and `b..end`, from the result number `skip` on. A search finds where that is in each.
#define MERGE(Index, key_at, a, b, end, skip, TAKE) {                                       \
    Index low = max(skip - (end - b), (Index)0), high = min(skip, b - a);                   \
    while (low < high) {                                                                    \
        const Index middle = (low + high) / 2;                                              \
        if (key_at(a + middle) <= key_at(b + skip - 1 - middle)) low = middle + 1; else high = middle; \
    }                                                                                       \
    Index first = a + low, second = b + skip - low;                                         \
    $U first_key = key_at(min(first, end - 1)), second_key = key_at(min(second, end - 1));  \
    FOR_EACH {                                                                              \
        const bool is_first = first < b && (second >= end || first_key <= second_key);      \
        const Index taken = is_first ? first++ : second++;                                  \
        TAKE(is_first ? first_key : second_key, taken)                                      \
        const $U next = key_at(min(taken + 1, end - 1));                                    \
        if (is_first) first_key = next; else second_key = next;                             \
    }                                                                                       \
}

#if $is_round
// Runs of `p0` become runs of twice that.
$work {
    const long width = p0, item = (long)me.group * me.width + me.x, per_line = ($len + EACH - 1) / EACH;
    if (item >= $lines * per_line) return;
    const long start = item / $inner / per_line * $len * $inner + item % $inner, own = item / $inner % per_line * EACH;
    const long a = own & -2 * width, b = min(a + width, (long)$len), end = min(b + width, (long)$len), skip = own - a;
    #define KEY_AT(at) as_$U(b0[start + (at) * $inner])
    #define TAKE(key, from) if (own + turn < end) {                                         \
        b2[start + (own + turn) * $inner] = as_$T(key);                                     \
        b3[start + (own + turn) * $inner] = b1[start + from * $inner];                      \
    }
    MERGE(long, KEY_AT, a, b, end, skip, TAKE)
}
#else
INLINE $U $kernel_ordered($T key) {
    const $U sign = ~(~($U)0 >> 1), bits = key == 0 ? 0 : as_$U(key);
    if (!$is_float) return $is_signed ? bits ^ sign : bits;
    return key != key ? ~($U)0 : bits & sign ? ~bits : bits | sign;
}

// A group sorts $TILE places in local memory, in runs of $RUN. Each line is padded to $span with the last key.
$work {
    // With gaps against bank conflicts.
    #define SLOT(at) ((at) + (at) / 32)
    __local $U *const keys = (__local $U *)memory;
    __local ushort *const origins = (__local ushort *)(keys + SLOT($TILE));
    #define PLACE ((ulong)me.group * $TILE + turn * ($TILE / EACH) + me.x)
    #define EXISTS (PLACE % $span < $len && PLACE / $span < $lines)
    #define ADDRESS (PLACE / $span / $inner * $len * $inner + PLACE / $span % $inner + PLACE % $span * $inner)
    FOR_EACH keys[SLOT(PLACE % $TILE)] = EXISTS ? $kernel_ordered(b0[ADDRESS]) : ~($U)0;
    barrier(CLK_LOCAL_MEM_FENCE);

    const int own = me.x * EACH;
    $U own_keys[EACH];
    uint own_origins[EACH];
    FOR_EACH { own_keys[turn] = keys[SLOT(own + turn)]; own_origins[turn] = (own + turn) % $RUN; }
    FOR_EACH {
        #pragma unroll
        for (int at = turn % 2; at + 1 < EACH; at += 2) {
            const $U left = own_keys[at], right = own_keys[at + 1];
            const uint swap = left > right ? own_origins[at] ^ own_origins[at + 1] : 0;
            own_keys[at] = min(left, right); own_keys[at + 1] = max(left, right);
            own_origins[at] ^= swap; own_origins[at + 1] ^= swap;
        }
    }
    #define PUT FOR_EACH { keys[SLOT(own + turn)] = own_keys[turn]; origins[SLOT(own + turn)] = own_origins[turn]; }
    #define KEY_AT(at) keys[SLOT((uint)(at))]
    #define TAKE(key, from) own_keys[turn] = key; own_origins[turn] = origins[SLOT((uint)from)];
    PUT
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int width = EACH; width < $RUN; width *= 2) {
        const int a = own & -2 * width, b = a + width, end = b + width, skip = own - a;
        MERGE(int, KEY_AT, a, b, end, skip, TAKE)
        barrier(CLK_LOCAL_MEM_FENCE);
        PUT
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    FOR_EACH if (EXISTS) {
        if ($len > $RUN) b2[ADDRESS] = as_$T(keys[SLOT(PLACE % $TILE)]);
        b3[ADDRESS] = PLACE % $span / $RUN * $RUN + origins[SLOT(PLACE % $TILE)];
    }
    #undef SLOT
    #undef PLACE
    #undef EXISTS
    #undef ADDRESS
    #undef PUT
}
#endif
#undef EACH
#undef FOR_EACH
#undef MERGE
#undef KEY_AT
#undef TAKE
