// Each item computes $width neighbouring elements. The last may have fewer left.
__kernel void $kernel($arguments) {
    const $Index first = ($Index)get_global_id(0) * $width;
    $uniforms
    if (first + $width <= $size) {
        const $Index row = first;
        $whole
    } else if ($size % $width != 0) {
        for ($Index row = first; row < $size; row++) {
            $single
        }
    }
}
