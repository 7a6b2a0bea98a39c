// One sweep along the row: whole vectors first, then what is left over.
{
    const $Index vectors = (end - begin) / $width, turns = (vectors + lanes - 1 - lane) / lanes;
    #pragma unroll $unroll
    for ($Index turn = 0; turn < turns; turn++) {
        const $Index at = begin + (turn * lanes + lane) * $width;
        $whole
    }
    if ($row_len % $width != 0) {
        for ($Index at = begin + vectors * $width + lane; at < end; at += lanes) {
            $single
        }
    }
}
