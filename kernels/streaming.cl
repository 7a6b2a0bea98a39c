// Loads of a matrix that is read once, and that no part of the launch writes. From Ampere on, its lines are the first to
// leave the second-level cache. So a model's weights do not push out the code, the vectors and the keys of its layers.
#ifdef HAS_CACHE_HINTS
#define EVICT_FIRST(load) \
    "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; ld.global.nc.L2::cache_hint." load ", policy; }"

INLINE ushort stream_ushort(__global const void *at) {
    ushort half_word;
    asm(EVICT_FIRST("u16 %0, [%1]") : "=h"(half_word) : "l"(at));
    return half_word;
}

INLINE uint stream_uint(__global const void *at) {
    uint word;
    asm(EVICT_FIRST("u32 %0, [%1]") : "=r"(word) : "l"(at));
    return word;
}

INLINE uint2 stream_uint2(__global const void *at) {
    uint2 words;
    asm(EVICT_FIRST("v2.u32 {%0, %1}, [%2]") : "=r"(words.x), "=r"(words.y) : "l"(at));
    return words;
}

INLINE uint4 stream_uint4(__global const void *at) {
    uint4 words;
    asm(EVICT_FIRST("v4.u32 {%0, %1, %2, %3}, [%4]") : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "l"(at));
    return words;
}

#define STREAM(T, at) stream_##T(at)
#else
#define STREAM(T, at) (*(__global const T *)(at))
#endif

INLINE uint4 stream_unless_written(const WorkItem item, __global const void *at) {
    return item.follows_writers ? *(__global const uint4 *)at : STREAM(uint4, at);
}

