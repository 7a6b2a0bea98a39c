// Opens every program.

// A product is rounded before it is added, as on the host, so that a value is the same in whichever
// kernel computes it. Matmul asks for fma by name.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))

// NVIDIA's compiler ignores a cap on registers in a kernel that states its group size.
#ifdef REGISTERS_CAPPED
#define GROUP_OF(items)
#else
#define GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))
#endif

// Threefry-2x32 with 20 rounds (Salmon et al., 2011).
#define MIX(bits) low += high; high = rotate(high, (uint)bits) ^ low;
#define ODD_ROUNDS MIX(13) MIX(15) MIX(26) MIX(6)
#define EVEN_ROUNDS MIX(17) MIX(29) MIX(16) MIX(24)
INLINE ulong threefry(ulong key, ulong counter) {
    const uint k0 = (uint)key, k1 = (uint)(key >> 32), k2 = 0x1BD11BDAu ^ k0 ^ k1;
    uint low = (uint)counter + k0, high = (uint)(counter >> 32) + k1;
    ODD_ROUNDS low += k1; high += k2 + 1;
    EVEN_ROUNDS low += k2; high += k0 + 2;
    ODD_ROUNDS low += k0; high += k1 + 3;
    EVEN_ROUNDS low += k1; high += k2 + 4;
    ODD_ROUNDS low += k2; high += k0 + 5;
    return upsample(high, low);
}

// Adding a power of two 13 places up pushes out the bits that float16 lacks.
INLINE float round_to_float16(float x) {
    const float size = fabs(x);
    const float pusher = as_float(as_uint(fmax(size, 0x1p-14f)) & 0x7F800000u) * 0x1p13f;
    return copysign(size >= 65520.0f ? INFINITY : (size + pusher) - pusher, x);
}

INLINE float round_to_bfloat16(float x) {
    const uint bits = as_uint(x);
    return isnan(x) ? NAN : as_float((bits + 0x7FFFu + ((bits >> 16) & 1u)) & 0xFFFF0000u);
}

// Records the first failed check: its site, then the value at fault in two halves.
INLINE void report(volatile __global uint *fault, int site, long value) {
    if (atomic_cmpxchg(fault, 0u, (uint)site) == 0u) {
        fault[1] = (uint)value;
        fault[2] = (uint)(value >> 32);
    }
}

// Folds `total` over the items that share a row, and gives each of them the result. Their places in
// `scratch` lie `pitch` apart. The count need not be a power of two.
#define JOIN_LANES(total, combine, scratch)                                                  \
    scratch[place] = total;                                                                  \
    barrier(CLK_LOCAL_MEM_FENCE);                                                            \
    for (uint left = lanes; left > 1; left = (left + 1) / 2) {                               \
        const uint kept = (left + 1) / 2;                                                    \
        if (lane + kept < left)                                                              \
            scratch[place] = combine(scratch[place], scratch[place + kept * pitch]);         \
        barrier(CLK_LOCAL_MEM_FENCE);                                                        \
    }                                                                                        \
    total = scratch[place - lane * pitch];                                                   \
    barrier(CLK_LOCAL_MEM_FENCE);
