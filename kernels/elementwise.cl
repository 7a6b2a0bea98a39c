// Each item takes $turns turns, and computes $width neighbouring elements at each. The last may have fewer left.
__kernel void $kernel($arguments) {
    const $Index item = get_global_id(0);
    if (item >= $items) return;
    $uniforms
    #pragma unroll
    for ($Index turn = 0; turn < $turns; turn++) {
        const $Index first = (turn * $items + item) * $width;
        if (first + $width <= $size) {
            const $Index row = first;
            $whole
        } else if ($size % $width != 0) {
            for ($Index row = first; row < $size; row++) {
                $single
            }
        }
    }
}
