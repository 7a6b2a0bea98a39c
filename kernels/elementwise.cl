// An elementwise kernel, as a grid-stride loop. Each item computes $UNROLL vectors of $WIDTH elements.
//! $parameters    the kernel's buffers and scalars
//! $Index         the unsigned type of positions
//! $size, $items  the number of elements, and of work-items
//! $uniforms      statements that are the same for every element
//! $vector_body   statements for the vector that starts at the position `row`
//! $scalar_body   statements for the one element at `row`, for a last vector that is not whole
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    const $Index gid = ($Index)item.group_x * item.size_x + item.local_x;
    if (gid >= $items) return;
    $uniforms
    #pragma unroll
    for ($Index iter = 0; iter < $UNROLL; iter++) {
        const $Index first = (iter * $items + gid) * $WIDTH;
        // The first test is a constant, which spares the second where the whole grid is in range.
        if ((iter + 1) * $items * $WIDTH <= $size || first + $WIDTH <= $size) {
            const $Index row = first;
            $vector_body
        } else if ($size % $WIDTH != 0) {
            for ($Index row = first; row < $size; row++) {
                $scalar_body
            }
        }
    }
}
