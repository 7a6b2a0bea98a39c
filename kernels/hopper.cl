// The instructions of NVIDIA's Hopper GPUs that its OpenCL C lacks. The driver refuses `wgmma` in source, so
// it is written as a comment, which src/evaluator/opencl/hopper.rs opens up in the program's PTX.

#define LATER "//@@"

INLINE uint shared_address(__local void *at) { return (uint)(size_t)at; }

// A signal completes a round once `count` items have raised it.
INLINE void prepare_signal(uint signal, uint count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(signal), "r"(count) : "memory");
}

INLINE void raise_signal(uint signal) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" :: "r"(signal) : "memory");
}

// Round -1 counts as complete.
INLINE void await_signal(uint signal, int round) {
    uint is_done;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
            : "=r"(is_done) : "r"(signal), "r"(round & 1) : "memory");
    } while (!is_done);
}

// Lets the tensor cores see the writes to local memory that this item has seen.
INLINE void show_to_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Copies 16 bytes in the background, of which all but the first `count` are zeros.
INLINE void start_copy(uint to, __global const void *from, uint count) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(count) : "memory");
}

INLINE void raise_signal_after_copies(uint signal) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(signal) : "memory");
}

// A tile of 16-bit numbers is [side][depth] if it runs along k, and else [side / 64][depth][64]. Pieces of
// 16 bytes are then swizzled among the banks.
INLINE uint place_in_tile(uint side, uint k, uint depth, bool along_k) {
    const uint plain = 2 * (along_k ? side * depth + k : (side / 64 * depth + k) * 64 + side % 64);
    return plain ^ (plain >> 3 & (along_k && depth == 32 ? 0x30 : 0x70));
}

// How `wgmma` is told of such a tile: its address, two strides and its swizzle.
INLINE ulong describe_tile(uint address, uint depth, bool along_k) {
    const uint block = along_k ? 1 : depth * 8, eight_lines = along_k ? depth : 64;
    return upsample(eight_lines | (along_k && depth == 32 ? 2u : 1u) << 30, (address & 0x3FFFF) >> 4 | block << 16);
}

INLINE uint4 trade_with_neighbour(uint4 own) {
    uint words[4] = {own.x, own.y, own.z, own.w};
    #pragma unroll
    for (int at = 0; at < 4; at++) asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1;" : "+r"(words[at]));
    return (uint4)(words[0], words[1], words[2], words[3]);
}

// Rounds two numbers to bfloat16, and leaves in them what that missed.
INLINE uint take_piece(float *low, float *high) {
    uint both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(*high), "f"(*low));
    *low -= as_float(both << 16);
    *high -= as_float(both & 0xFFFF0000u);
    return both;
}

// Three pieces of bfloat16 hold a float32 exactly. The scale keeps that so for the smallest numbers.
#define PIECE_SCALE 0x1p16f
INLINE void put_pieces(uint to, uint plane_bytes, float4 four) {
    float x = four.x * PIECE_SCALE, y = four.y * PIECE_SCALE, z = four.z * PIECE_SCALE, w = four.w * PIECE_SCALE;
    #pragma unroll
    for (int piece = 0; piece < 3; piece++) {
        const uint first = take_piece(&x, &y), second = take_piece(&z, &w);
        asm volatile("st.shared.v2.b32 [%0], {%1, %2};" :: "r"(to + piece * plane_bytes), "r"(first), "r"(second));
    }
}
