// Factorises small matrices in local memory. $LANES items share each, and each item keeps to its own columns.
//! $parameters                the matrices, any right-hand sides, the results, and for a check its site
//! $T, $Number, $Stored       the working type, an element in it, and an element in memory
//! $IS_COMPLEX                whether an element is a vector of two parts
//! $count, $side, $columns    the number of matrices, their side, and the right-hand sides of each
//! $chunks, $CHUNK            right-hand sides are taken a chunk at a time, each with a factorisation of its own
//! $JOBS, $MAX_SIDE, $PITCH   the chunks of a group, and the room for each
//! $routine                   the rest of the work

#if $IS_COMPLEX
INLINE $Number ${kernel}_from_real($T x) { return ($Number)(x, 0); }
INLINE $T ${kernel}_real($Number z) { return z.x; }
INLINE $T ${kernel}_abs($Number z) { return hypot(z.x, z.y); }
INLINE $Number ${kernel}_ldexp($Number z, int n) { return ($Number)(ldexp(z.x, n), ldexp(z.y, n)); }
INLINE $Number ${kernel}_conj($Number z) { return conj_$T(z); }
INLINE $Number ${kernel}_mul($Number a, $Number b) { return complex_mul_$T(a, b); }
// Scaling keeps the square of the divisor in range. Products are rounded apart, so that `z / z` is exactly 1.
INLINE $Number ${kernel}_div($Number a, $Number b) {
    const $T scale = fmax(fabs(b.x), fabs(b.y));
    a /= scale;
    b /= scale;
    return ($Number)(a.x * b.x + a.y * b.y, a.y * b.x - a.x * b.y) / (b.x * b.x + b.y * b.y);
}
#else
INLINE $T ${kernel}_from_real($T x) { return x; }
INLINE $T ${kernel}_real($T x) { return x; }
INLINE $T ${kernel}_abs($T x) { return fabs(x); }
INLINE $T ${kernel}_ldexp($T x, int n) { return ldexp(x, n); }
INLINE $T ${kernel}_conj($T x) { return x; }
INLINE $T ${kernel}_mul($T a, $T b) { return a * b; }
INLINE $T ${kernel}_div($T a, $T b) { return a / b; }
#endif

INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    const uint lane = item.local_x % $LANES;
    const uint slot = item.local_x / $LANES;
    // Spare items repeat the last job, and store nothing.
    const ulong wanted_job = (ulong)item.group_x * $JOBS + slot;
    const ulong job = min(wanted_job, (ulong)$count * $chunks - 1);
    const bool is_active = job == wanted_job;
    const ulong matrix = $DIV(job, $chunks);
    const ulong first_column = $MOD(job, $chunks) * $CHUNK;
    const uint side = $side;
    const uint width = side + min((ulong)$CHUNK, $columns - first_column);

    // The matrix with its right-hand sides beside it, and below it a step's multipliers and the pivots so far.
    __local $Number (*const a)[$PITCH] = (__local $Number (*)[$PITCH])smem + slot * ($MAX_SIDE + 2);
    __local $Number *const multipliers = a[$MAX_SIDE];
    __local $Number *const pivots = a[$MAX_SIDE + 1];

    // A lower triangular system is an upper one in the reverse order. PoCL 3.1 miscompiles one loop over both operands.
    for (uint row = 0; row < side; row++) {
        const ulong stored_row = matrix * side + ($IS_REVERSED ? side - 1 - row : row);
        __global const $Stored *const left = (__global const $Stored *)b0 + stored_row * side;
        __global const $Stored *const right = (__global const $Stored *)b1 + stored_row * $columns + first_column;
        for (uint column = lane; column < side; column += $LANES)
            a[row][column] = convert_$Number(left[$IS_REVERSED ? side - 1 - column : column]);
        for (uint column = lane; side + column < width; column += $LANES)
            a[row][side + column] = convert_$Number(right[column]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    __global $Stored *const results = (__global $Stored *)$output;

    $routine
}
