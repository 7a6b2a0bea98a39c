// Each item takes $turns turns, and computes $width neighbouring elements at each. The last may have fewer left.
$work {
    const $Index item = ($Index)me.group * me.width + me.x;
    if (item >= $items) return;
    $uniforms
    #pragma unroll
    for ($Index turn = 0; turn < $turns; turn++) {
        const $Index first = (turn * $items + item) * $width;
        if ((turn + 1) * $items * $width <= $size || first + $width <= $size) {
            const $Index row = first;
            $whole
        } else if ($size % $width != 0) {
            for ($Index row = first; row < $size; row++) {
                $single
            }
        }
    }
}
