// Opens every program, with the types, macros and scalar functions that all kernels share.

// A product is rounded before it is added, as on the host, so that a value is the same in whichever
// kernel computes it. Matmul asks for fma by name.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline, unused))

// NVIDIA's compiler ignores a cap on registers in a kernel that states its group size.
#define REQUIRE_GROUP_SIZE(size) __attribute__((reqd_work_group_size(size, 1, 1)))
#ifdef IS_NVIDIA
#define REQUIRE_GROUP_SIZE_UNLESS_CAPPED(size)
#else
#define REQUIRE_GROUP_SIZE_UNLESS_CAPPED(size) REQUIRE_GROUP_SIZE(size)
#endif

// A work-item's group id, local id and local size. Kernels read them from here rather than from OpenCL,
// so that a bundle can give each of its members a range of its own.
typedef struct {
    uint group_x, group_z;
    uint local_x, local_y;
    uint size_x, size_y;
    // In a sequence, a count of ended groups and the value to wait for. See sequence.cl.
    __global uint *ended;
    uint awaited;
    // Whether an earlier stage may have written any of its inputs.
    bool follows_writers;
} WorkItem;

INLINE WorkItem this_item() {
    const WorkItem item = {
        get_group_id(0), get_group_id(2),
        get_local_id(0), get_local_id(1),
        get_local_size(0), get_local_size(1),
    };
    return item;
}

// The item as a member of a bundle sees it. The member's range starts at the bundle's group `first_group`,
// and is `groups_x` groups wide.
INLINE WorkItem member_item(WorkItem outer, uint first_group, uint groups_x, uint size_x, uint size_y) {
    const uint group = outer.group_x - first_group;
    const WorkItem item = {
        group % groups_x, group / groups_x,
        outer.local_x % size_x, outer.local_x / size_x % size_y,
        size_x, size_y,
    };
    return item;
}

// The quotient and the remainder of a position by an extent. In a general kernel, an extent that divides is
// followed by a multiplier and a shift, which take the place of a slow division for positions below 2^31 or 2^63.
#define DIV(position, extent) ((position) / (extent))
#define MOD(position, extent) ((position) % (extent))
#define DIV32(position, extent) divide32(position, extent##_multiplier, extent##_shift)
#define DIV64(position, extent) divide64(position, extent##_multiplier, extent##_shift)
#define MOD32(position, extent) ((position) - DIV32(position, extent) * extent)
#define MOD64(position, extent) ((position) - DIV64(position, extent) * extent)
INLINE uint divide32(uint n, uint multiplier, uint shift) { return (mul_hi(n, multiplier) + n) >> shift; }
INLINE ulong divide64(ulong n, ulong multiplier, ulong shift) { return (mul_hi(n, multiplier) + n) >> shift; }

// Threefry-2x32 with 20 rounds (Salmon et al., 2011).
#define MIX(bits) low += high; high = rotate(high, (uint)bits) ^ low;
#define ODD_ROUNDS MIX(13) MIX(15) MIX(26) MIX(6)
#define EVEN_ROUNDS MIX(17) MIX(29) MIX(16) MIX(24)
#define INJECT_KEY(first, second, count) low += first; high += second + count;
INLINE ulong threefry(ulong key, ulong counter) {
    const uint k0 = (uint)key;
    const uint k1 = (uint)(key >> 32);
    const uint k2 = 0x1BD11BDAu ^ k0 ^ k1;
    uint low = (uint)counter + k0;
    uint high = (uint)(counter >> 32) + k1;
    ODD_ROUNDS INJECT_KEY(k1, k2, 1)
    EVEN_ROUNDS INJECT_KEY(k2, k0, 2)
    ODD_ROUNDS INJECT_KEY(k0, k1, 3)
    EVEN_ROUNDS INJECT_KEY(k1, k2, 4)
    ODD_ROUNDS INJECT_KEY(k2, k0, 5)
    return upsample(high, low);
}

// Adding a power of two 13 places up pushes out the bits that float16 lacks.
INLINE float round_to_float16(float x) {
    const float magnitude = fabs(x);
    const float magic = as_float(as_uint(fmax(magnitude, 0x1p-14f)) & 0x7F800000u) * 0x1p13f;
    return copysign(magnitude >= 65520.0f ? INFINITY : (magnitude + magic) - magic, x);
}

INLINE float round_to_bfloat16(float x) {
    const uint bits = as_uint(x);
    return isnan(x) ? NAN : as_float((bits + 0x7FFFu + ((bits >> 16) & 1u)) & 0xFFFF0000u);
}

// A correctly rounded division branches, which keeps an item's elements from overlapping. NVIDIA's own reciprocal
// is within two units in the last place, and gives 0 for a subnormal result. Others promise nothing.
#ifdef IS_NVIDIA
INLINE float quick_reciprocal(float x) { return native_recip(x); }
#else
INLINE float quick_reciprocal(float x) { return 1 / x; }
#endif

// Half as long as drivers' own. src/evaluator/native/math/ has the same in Rust, and tests its error.
INLINE float erfc_float(float x) {
    const float magnitude = fabs(x) > 10.1f ? 10.1f : fabs(x);
    const float t = quick_reciprocal(fma(0.5f, magnitude, 1.0f));
    const float u = fma(2.0f, t, -1.0f);
    float polynomial = fma(-0.000230851248f, u, 0.000377538236f);
    polynomial = fma(polynomial, u, 0.00148951134f);
    polynomial = fma(polynomial, u, -0.00321876863f);
    polynomial = fma(polynomial, u, -0.0107417535f);
    polynomial = fma(polynomial, u, 0.0182176139f);
    polynomial = fma(polynomial, u, 0.139734805f);
    polynomial = fma(polynomial, u, 0.343580484f);
    polynomial = fma(polynomial, u, 0.510791361f);
    const float scaled = t * polynomial;
    const float square = magnitude * magnitude;
    const float tail = fma(-scaled, fma(magnitude, magnitude, -square), scaled) * exp(-square);
    return x < 0 ? 2 - tail : tail;
}

INLINE float from_float16(ushort bits) { return vload_half(0, (const half *)&bits); }
INLINE float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }
INLINE float4 from_float16x4(ushort4 bits) { return vload_half4(0, (const half *)&bits); }
INLINE float4 from_bfloat16x4(ushort4 bits) { return as_float4(convert_uint4(bits) << 16); }

// These take values that are rounded already.
INLINE ushort bfloat16_bits(float x) { return as_uint(x) >> 16; }
INLINE ushort float16_bits(float x) {
    ushort bits;
    vstore_half(x, 0, (half *)&bits);
    return bits;
}

// Records the first failed check: its site, then the value at fault in two halves.
INLINE void report_fault(volatile __global uint *fault, int site, long value) {
    if (atomic_cmpxchg(fault, 0u, (uint)site) == 0u) {
        fault[1] = (uint)value;
        fault[2] = (uint)(value >> 32);
    }
}

// Reduces `acc` over the items that share a row, and gives each of them the result. The first sixteen fold
// in the others, and then all fold those sixteen. It reads these names from where it is used:
//   tid               the item's linear id in its group
//   lane, lanes       its number among the items that share the row, and their count
//   lane_stride       the difference in `tid` between neighbouring lanes
//   has_fixed_lanes   whether `lanes` is a constant, so that the loop can be unrolled
//   smem              local memory, with room for one T for each item
#define ALL_REDUCE_LANES(T, acc, combine) {                                                             \
    __local T *const partials = (__local T *)smem + tid - lane * lane_stride;                           \
    partials[lane * lane_stride] = acc;                                                                 \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                       \
    if (has_fixed_lanes && lane < 16) {                                                                 \
        _Pragma("unroll")                                                                               \
        for (uint other = 16; other < lanes; other += 16)                                               \
            acc = combine(acc, partials[(other + lane) * lane_stride]);                                 \
    }                                                                                                   \
    for (uint other = lane < 16 && !has_fixed_lanes ? lane + 16 : lanes; other < lanes; other += 16)    \
        acc = combine(acc, partials[other * lane_stride]);                                              \
    if (lanes > 16 && lane < 16) partials[lane * lane_stride] = acc;                                    \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                       \
    acc = partials[0];                                                                                  \
    for (uint other = 1; other < min(lanes, 16u); other++)                                              \
        acc = combine(acc, partials[other * lane_stride]);                                              \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                       \
}

// The same in another order, where the lanes are neighbours, and their count is a constant power of two from 32 up.
// NVIDIA's warps exchange registers, which takes a fraction of the time.
#ifdef IS_NVIDIA
#define ALL_REDUCE_WARPS(T, acc, combine) {                                                             \
    _Pragma("unroll")                                                                                   \
    for (uint step = 16; step > 0; step /= 2) {                                                         \
        union { T value; uint words[sizeof(T) / 4]; } other = {acc};                                    \
        _Pragma("unroll")                                                                               \
        for (uint word = 0; word < sizeof(T) / 4; word++)                                               \
            asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(other.words[word]) : "r"(step)); \
        acc = combine(acc, other.value);                                                                \
    }                                                                                                   \
    if (lanes > 32) {                                                                                   \
        __local T *const partials = (__local T *)smem + (tid - lane) / 32;                              \
        if (lane % 32 == 0) partials[lane / 32] = acc;                                                  \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                   \
        acc = partials[0];                                                                              \
        _Pragma("unroll")                                                                               \
        for (uint warp = 1; warp < lanes / 32; warp++) acc = combine(acc, partials[warp]);              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                   \
    }                                                                                                   \
}
#else
#define ALL_REDUCE_WARPS(T, acc, combine) { const bool has_fixed_lanes = true; ALL_REDUCE_LANES(T, acc, combine) }
#endif

// The order of ALL_REDUCE_LANES for a number of lanes that is no constant. The results of each row's first sixteen lie together
// from `smem + heads_start` on, so that their addresses are constants still. A gap of four follows them, so that
// neighbouring rows use other banks. It also reads `row_in_group`.
#define ALL_REDUCE_ANY_LANES(T, acc, combine, heads_start) {                                            \
    __local T *const partials = (__local T *)smem + tid;                                                \
    const uint pitch = lanes < 16 ? lanes : 20;                                                         \
    __local T *const heads = (__local T *)(smem + heads_start) + row_in_group * pitch;                  \
    partials[0] = acc;                                                                                  \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                       \
    _Pragma("unroll 1")                                                                                 \
    for (uint ahead = lane < 16 ? 16 : lanes; lane + ahead < lanes; ahead += 16)                        \
        acc = combine(acc, partials[ahead * lane_stride]);                                              \
    if (lane < 16) heads[lane] = acc;                                                                   \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                       \
    acc = heads[0];                                                                                     \
    if (lanes >= 16) {                                                                                  \
        _Pragma("unroll")                                                                               \
        for (int quad = 0; quad < 4; quad++) {                                                          \
            const T##4 four = ((__local T##4 *)heads)[quad];                                            \
            acc = quad == 0 ? four.x : combine(acc, four.x);                                            \
            acc = combine(combine(combine(acc, four.y), four.z), four.w);                               \
        }                                                                                               \
    }                                                                                                   \
    _Pragma("unroll 1")                                                                                 \
    for (uint other = lanes >= 16 ? lanes : 1; other < lanes; other++) acc = combine(acc, heads[other]); \
}
