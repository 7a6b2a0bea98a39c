// One element of a quantised tensor, by its number among all that the blocks hold. src/evaluator/native/packed/formats.rs
// describes each block type. A buffer starts at a multiple of 16 bytes, so each field is aligned.

#define FIELD(T, block, offset) (*(__global const T *)((block) + (offset)))
INLINE float half_at(__global const uchar *block, uint offset) { return vload_half(0, (__global const half *)(block + offset)); }

INLINE float unpack_q8_0(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 32 * 34;
    return half_at(block, 0) * (char)block[2 + (uint)element % 32];
}

// Of an element in a block of 32.
INLINE int nibble_of(__global const uchar *nibbles, uint element) { return nibbles[element % 16] >> element / 16 % 2 * 4 & 15; }
INLINE int five_bits_of(__global const uchar *fifth_bits, uint element) {
    return nibble_of(fifth_bits + 4, element) + 16 * (fifth_bits[element / 8 % 4] >> element % 8 & 1);
}

INLINE float unpack_q4_0(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 32 * 18;
    return half_at(block, 0) * (nibble_of(block + 2, element) - 8);
}

INLINE float unpack_q4_1(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 32 * 20;
    return half_at(block, 0) * nibble_of(block + 4, element) + half_at(block, 2);
}

INLINE float unpack_q5_0(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 32 * 22;
    return half_at(block, 0) * (five_bits_of(block + 2, element) - 16);
}

INLINE float unpack_q5_1(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 32 * 24;
    return half_at(block, 0) * five_bits_of(block + 4, element) + half_at(block, 2);
}

// The lower or `upper` halves of two words, as one.
INLINE uint same_halves(uint first, uint second, uint upper) {
#ifdef IS_NVIDIA
    uint halves;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(halves) : "r"(first), "r"(second), "r"(upper ? 0x7632 : 0x5410));
    return halves;
#else
    return (first >> 16 * upper & 0xFFFF) | second >> 16 * upper << 16;
#endif
}

// The scale and the minimum of the first or `second` group of a pair in a Q4_K or Q5_K block, from its first 16 bytes.
INLINE float2 group_scales(uint4 head, uint pair, uint second) {
    const uint early = same_halves(head.y, head.z, pair % 2);
    const uint late = same_halves(head.w, head.w >> 4, pair % 2);
    const uchar4 numbers = as_uchar4(((pair < 2 ? early : late) & 0x0F0F0F0Fu) | (early >> (pair & 2) & 0x30303030u));
    return (float2)(from_float16(head.x), from_float16(head.x >> 16)) * convert_float2(second ? numbers.yw : numbers.xz);
}

INLINE float unpack_q4_k(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 256 * 144;
    const uint at = (uint)element % 256;
    const float2 scales = group_scales(FIELD(uint4, block, 0), at / 64, at / 32 % 2);
    return scales.x * (block[16 + at / 64 * 32 + at % 32] >> at / 32 % 2 * 4 & 15) - scales.y;
}

INLINE float unpack_q5_k(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 256 * 176;
    const uint at = (uint)element % 256;
    const float2 scales = group_scales(FIELD(uint4, block, 0), at / 64, at / 32 % 2);
    const int fifth_bit = block[16 + at % 32] >> at / 32 & 1;
    return scales.x * ((block[48 + at / 64 * 32 + at % 32] >> at / 32 % 2 * 4 & 15) + 16 * fifth_bit) - scales.y;
}

INLINE float unpack_q6_k(__global const uchar *blocks, ulong element) {
    __global const uchar *const block = blocks + element / 256 * 210;
    const uint at = (uint)element % 256;
    const int low = block[at / 128 * 64 + at % 64] >> at / 64 % 2 * 4 & 15;
    const int high = block[128 + at / 128 * 32 + at % 32] >> at / 32 % 4 * 2 & 3;
    return half_at(block, 208) * (char)block[192 + at / 16] * (low + 16 * high - 32);
}

// The rest gives four neighbours at once, for matvec_packed.cl. Each element has a nibble, or in Q8_0 counts as having
// one. A lane takes `words` words of a block's nibbles, from their byte `first` on, and gets the low or `high` nibbles of
// one `word` at a time. The compiler shares the loads and the scales between the calls.
//
// Conversions from integers are slow on a GPU, so a quant is placed in the mantissa of a constant instead. One
// multiply-add then removes the constant and scales it. That is exact but for the rounding of a minimum.

#define QUAD_PARAMETERS __global const uchar *block, uint first, uint words, uint word, uint high

// The float with this top byte, and with one of `bytes` as its byte number `place`.
INLINE float with_byte(uint top, uint place, uint bytes, uint number) {
#ifdef IS_NVIDIA
    uint bits;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(top << 24), "r"((0x7444 & ~(15 << 4 * place)) | number << 4 * place));
    return as_float(bits);
#else
    return as_float(top << 24 | (bytes >> 8 * number & 255) << 8 * place);
#endif
}

INLINE float4 with_each_byte(uint top, uint place, uint bytes) {
    return (float4)(with_byte(top, place, bytes, 0), with_byte(top, place, bytes, 1),
                    with_byte(top, place, bytes, 2), with_byte(top, place, bytes, 3));
}

// `scale * (quant - centre) - minimum`. Each quant has `bits` bits, which lie just below the top bit of its byte.
INLINE float4 scaled_quants(uint bytes, uint bits, float scale, float centre, float minimum) {
    const float range = 1 << bits;
    const float4 two_to_four = with_each_byte(0x40, 2, bytes);
    return fma(two_to_four, (float4)(scale * (range / 2)), (float4)(fma(scale, -range - centre, -minimum)));
}

// The low or high nibbles, as the lowest bits of such quants.
INLINE uint placed_nibbles(uint nibbles, uint high, uint bits) {
    return (high ? nibbles >> (bits - 3) : nibbles << (7 - bits)) & 0x0F0F0F0Fu << (7 - bits);
}

// Four elements of four bits, each of which is `scale * quant - minimum`. The quants are exact.
typedef struct { float4 quants; float scale, minimum; } Nibbles;

// The low or high ones of a word. NVIDIA's GPUs have few integer units. So there a mask makes two nibbles subnormal
// float16s, which other units widen.
INLINE Nibbles nibbles_in(uint word, uint high, float scale, float minimum) {
#ifdef IS_NVIDIA
    float tiny[4];
    #pragma unroll
    for (uint odd = 0; odd < 2; odd++)
        asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
            : "=f"(tiny[odd]), "=f"(tiny[2 + odd]) : "r"(word >> 8 * odd & 0x000F000Fu << 4 * high));
    const Nibbles four = {(float4)(tiny[0], tiny[1], tiny[2], tiny[3]), scale * (high ? 0x1p20f : 0x1p24f), minimum};
#else
    const Nibbles four = {with_each_byte(0x40, 2, placed_nibbles(word, high, 4)) - 2, scale * 8, minimum};
#endif
    return four;
}

INLINE float4 scaled_nibbles(Nibbles four) { return fma(four.quants, (float4)(four.scale), (float4)(-four.minimum)); }

// The words of a lane share a scale and a minimum, so those apply once, to these sums. All rows share the second.
typedef struct { float products, factors; } NibbleSums;

INLINE void add_nibble_products(NibbleSums *sums, Nibbles four, float4 factors) {
    sums->products = fma(four.quants.x, factors.x, sums->products);
    sums->products = fma(four.quants.y, factors.y, sums->products);
    sums->products = fma(four.quants.z, factors.z, sums->products);
    sums->products = fma(four.quants.w, factors.w, sums->products);
    sums->factors += (factors.x + factors.y) + (factors.z + factors.w);
}

INLINE float add_scaled_sums(float total, NibbleSums sums, Nibbles four) {
    return fma(sums.products, four.scale, fma(sums.factors, -four.minimum, total));
}

INLINE float streamed_half(__global const uchar *at) { return from_float16(STREAM(ushort, at)); }

// From a block that is aligned to two bytes only.
INLINE uint word_at(__global const uchar *block, uint offset) {
    return upsample(STREAM(ushort, block + offset + 2), STREAM(ushort, block + offset));
}

// One of `words` that are loaded together.
INLINE uint word_among(__global const uchar *start, uint words, uint word) {
    const uint4 all = words == 4 ? STREAM(uint4, start) : words == 2 ? STREAM(uint2, start).xyxy : (uint4)(STREAM(uint, start));
    return word == 0 ? all.x : word == 1 ? all.y : word == 2 ? all.z : all.w;
}

INLINE float4 quad_q8_0(QUAD_PARAMETERS) {
    const float scale = streamed_half(block);
    const float4 raised = with_each_byte(0x47, 1, word_at(block + first, 2 + 16 * high + 4 * word) ^ 0x80808080u);
    return fma(raised, (float4)(scale), (float4)(scale * -(0x1p15f + 128)));
}

INLINE Nibbles nibbles_q4_0(QUAD_PARAMETERS) {
    return nibbles_in(word_at(block + first, 2 + 4 * word), high, streamed_half(block), 8 * streamed_half(block));
}

INLINE Nibbles nibbles_q4_1(QUAD_PARAMETERS) {
    return nibbles_in(STREAM(uint, block + first + 4 + 4 * word), high, streamed_half(block), -streamed_half(block + 2));
}

// In a block of 32, the nibbles follow the fifth bits.
INLINE uint placed_five_bits(__global const uchar *fifth_bits, uint first, uint word, uint high) {
    const uint four_bits = STREAM(ushort, fifth_bits + 2 * high) >> (first + 4 * word) & 15;
    // The product has a copy of the four bits for each byte.
    const uint spread = four_bits * (0x00204081u << 6) & 0x40404040u;
    return placed_nibbles(word_at(fifth_bits + first, 4 + 4 * word), high, 5) | spread;
}

INLINE float4 quad_q5_0(QUAD_PARAMETERS) {
    return scaled_quants(placed_five_bits(block + 2, first, word, high), 5, streamed_half(block), 16, 0);
}

INLINE float4 quad_q5_1(QUAD_PARAMETERS) {
    return scaled_quants(placed_five_bits(block + 4, first, word, high), 5, streamed_half(block), 0, -streamed_half(block + 2));
}

INLINE Nibbles nibbles_q4_k(QUAD_PARAMETERS) {
    const float2 scales = group_scales(STREAM(uint4, block), first / 32, high);
    return nibbles_in(word_among(block + 16 + first, words, word), high, scales.x, scales.y);
}

INLINE float4 quad_q5_k(QUAD_PARAMETERS) {
    const float2 scales = group_scales(STREAM(uint4, block), first / 32, high);
    const uint fifth_bits = word_among(block + 16 + first % 32, words, word) >> first / 32 * 2 << (6 - high) & 0x40404040u;
    const uint quants = placed_nibbles(word_among(block + 48 + first, words, word), high, 5) | fifth_bits;
    return scaled_quants(quants, 5, scales.x, 0, scales.y);
}

INLINE float4 quad_q6_k(QUAD_PARAMETERS) {
    const float scale = streamed_half(block + 208) * (char)(block + first / 64 * 8 + first % 64 / 16)[192 + 4 * high];
    const uint all_upper_bits = word_at(block + first / 64 * 32 + first % 32, 128 + 4 * word) >> first / 32 % 2 * 2;
    const uint upper_bits = all_upper_bits << (high ? 1 : 5) & 0x60606060u;
    return scaled_quants(placed_nibbles(word_at(block + first, 4 * word), high, 6) | upper_bits, 6, scale, 32, 0);
}
