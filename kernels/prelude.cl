// Opens every program.

// A product is rounded before it is added, as on the host, so that a value is the same in whichever
// kernel computes it. Matmul asks for fma by name.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))

// NVIDIA's compiler ignores a cap on registers in a kernel that states its group size.
#define UNCAPPED_GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))
#ifdef REGISTERS_CAPPED
#define GROUP_OF(items)
#else
#define GROUP_OF(items) UNCAPPED_GROUP_OF(items)
#endif

// Where an item stands: its group along the first and third axes, its place in that, and the group's shape.
typedef struct { uint group, layer, x, y, width, height; } Item;

INLINE Item launched_item() {
    const Item item = {get_group_id(0), get_group_id(2), get_local_id(0), get_local_id(1), get_local_size(0), get_local_size(1)};
    return item;
}

// As a member of a bundle sees it, whose layers of `groups` groups start at the group `first`.
INLINE Item member_item(Item whole, uint first, uint groups, uint width, uint height) {
    const uint group = whole.group - first;
    const Item item = {group % groups, group / groups, whole.x % width, whole.x / width % height, width, height};
    return item;
}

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

// Half as long as drivers' own. src/evaluator/native/math/ has its twin, and tests its error.
INLINE float erfc_float(float x) {
    const float size = fabs(x) > 10.1f ? 10.1f : fabs(x), t = 1 / fma(0.5f, size, 1.0f), u = fma(2.0f, t, -1.0f);
    const float high = fma(fma(fma(fma(-0.000230851248f, u, 0.000377538236f), u, 0.00148951134f), u, -0.00321876863f), u, -0.0107417535f);
    const float scaled = t * fma(fma(fma(fma(high, u, 0.0182176139f), u, 0.139734805f), u, 0.343580484f), u, 0.510791361f);
    const float square = size * size, tail = fma(-scaled, fma(size, size, -square), scaled) * exp(-square);
    return x < 0 ? 2 - tail : tail;
}

INLINE float from_float16(ushort bits) { return vload_half(0, (const half *)&bits); }
INLINE float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }
INLINE float4 four_from_float16(ushort4 bits) { return vload_half4(0, (const half *)&bits); }
INLINE float4 four_from_bfloat16(ushort4 bits) { return as_float4(convert_uint4(bits) << 16); }

// These take values that are rounded already.
INLINE ushort bfloat16_bits(float x) { return as_uint(x) >> 16; }
INLINE ushort float16_bits(float x) {
    ushort bits;
    vstore_half(x, 0, (half *)&bits);
    return bits;
}

// Records the first failed check: its site, then the value at fault in two halves.
INLINE void report(volatile __global uint *fault, int site, long value) {
    if (atomic_cmpxchg(fault, 0u, (uint)site) == 0u) {
        fault[1] = (uint)value;
        fault[2] = (uint)(value >> 32);
    }
}

// Folds `total` over the `lanes` items that share a row, and gives each of them the result. Their places in
// the group lie `pitch` apart. Sixteen of them fold the others first.
#define JOIN_LANES(T, total, combine) {                                                                     \
    __local T *const own = (__local T *)memory + place - lane * pitch;                                      \
    own[lane * pitch] = total;                                                                              \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                           \
    if (has_fixed_lanes && lane < 16) {                                                                     \
        _Pragma("unroll") for (uint other = 16; other < lanes; other += 16)                                 \
            total = combine(total, own[(other + lane) * pitch]);                                            \
    }                                                                                                       \
    for (uint other = lane < 16 && !has_fixed_lanes ? lane + 16 : lanes; other < lanes; other += 16)        \
        total = combine(total, own[other * pitch]);                                                         \
    if (lanes > 16 && lane < 16) own[lane * pitch] = total;                                                 \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                           \
    total = own[0];                                                                                         \
    for (uint other = 1; other < min(lanes, 16u); other++) total = combine(total, own[other * pitch]);      \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                           \
}
