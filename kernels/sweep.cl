if (live) {
    const $Index turns = (vectors + lanes - 1 - lane) / lanes;
    #pragma unroll $unroll
    for ($Index turn = 0; turn < turns; turn++) {
        const $Index at = begin + head + (turn * lanes + lane) * $width;
        $whole
    }
    for (uint spare = lane; spare < spares; spare += lanes) {
        const $Index at = begin + spare + (spare < head ? 0 : vectors * $width);
        $single
    }
}
