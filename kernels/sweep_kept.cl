if (live) {
    // Unrolled, so that what is kept for later sweeps stays in registers.
    #pragma unroll
    for (uint turn = 0; turn < $turns; turn++) {
        if (turn < $full_turns || turn * lanes + lane < vectors) {
            const $Index at = head + (turn * lanes + lane) * $width;
            $whole
        }
    }
    if (lane < spares) {
        const $Index turn = $turns, at = lane + (lane < head ? 0 : vectors * $width);
        $single
    }
}
