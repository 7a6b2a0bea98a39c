{
    // No branch surrounds these loops, since PoCL may run such a loop for items that the branch leaves out.
    const $Index turns = live ? (vectors + lanes - 1 - lane) / lanes : 0;
    #pragma unroll $unroll
    for ($Index turn = 0; turn < turns; turn++) {
        const $Index at = begin + head + (turn * lanes + lane) * $width;
        $whole
    }
    for (uint first = 0; first < 2 * $width - 2; first += lanes) {
        const uint spare = first + lane;
        if (spare < (live ? spares : 0)) {
            const $Index at = begin + spare + (spare < head ? 0 : vectors * $width);
            $single
        }
    }
}
