// A fused reduction of matrices with vectors that all rows share. $LANES items share $ROWS rows, and each keeps to the
// same columns in all of them. So it computes its part of a vector once, and has many loads in flight at once.
//! $parameters            the kernel's buffers, scalars and extents
//! $Index                 the unsigned type of positions
//! $rows, $row_len        the number of rows, and their length
//! $WIDTH, $iters         the elements in a vector of memory, and the most such vectors that a lane has in a row
//! $GROUP_SIZE            the items of a group, which has one or more sets of lanes and so $GROUP_ROWS rows
//! $has_whole_groups      whether the last group is known to be full
//! $held                  declarations of all that an item loads, and of its accumulators
//! $loads, $shared_loads  statements that load the vector at `col`: for each `row`, and once
//! $prefetches            statements that ask for a `row` of each quantised matrix, while the group waits anyway
//! $uniforms              statements that are the same for every element
//! $row_values            statements for a `row` that come before its reductions
//! $prologue              the reductions of the shared vectors, and what follows from them
//! $shared_elements       statements for the vectors at `col`
//! $products              statements for the matrices there, which add to the accumulators
//! $packed_products       matvec_packed.cl in place of those two, if the matrices are quantised
//! $packed_parts          the parts of a row that it deals to the lanes, or else 0
//! $to_partials, $to_heads, $to_totals   the three stages of reducing the accumulators across lanes
//! $epilogue              statements that finish a `row` and store it
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    const uint tid = item.local_x;
    const uint lanes = $LANES;
    const uint lane = tid % lanes;
    const uint lane_stride = 1;
    const $Index first_row = ($Index)item.group_x * $GROUP_ROWS;
    const uint first_own_row = tid / lanes * $ROWS;

    // Past the end of a row or a matrix, the last elements are read again. That needs no branch.
    #define FOR_EACH_COL _Pragma("unroll") for (uint iter = 0; iter < $iters; iter++) { \
        const bool is_inside = (iter * lanes + lane) * $WIDTH < $row_len; \
        const $Index col = is_inside ? (iter * lanes + lane) * $WIDTH : $row_len - $WIDTH;
    #define OWN_ROW min(first_row + first_own_row + own, $has_whole_groups ? ($Index)-1 : ($Index)$rows - 1)
    #define FOR_EACH_ROW _Pragma("unroll") for (uint own = 0; own < $ROWS; own++) { \
        const $Index row = OWN_ROW;
    #define END }
    #define FOLD_INTO_FIRST(first, count, stride, T, combine) { \
        T total = (first)[0]; \
        _Pragma("unroll") for (uint other = 1; other < count; other++) total = combine(total, (first)[other * stride]); \
        (first)[0] = total; \
    }

    $held
    FOR_EACH_COL
        FOR_EACH_ROW
            $loads
        END
    END
    const $Index row = min(first_row + tid % $GROUP_ROWS, ($Index)$rows - 1);
    if (item.awaited > 0) {
        $prefetches
    }
    await_earlier_stage(item);
    $uniforms
    FOR_EACH_COL
        $shared_loads
    END

    $prologue
    $row_values

    FOR_EACH_COL
        $shared_elements
        FOR_EACH_ROW
            $row_values
            $products
        END
    END
    if (lane >= $packed_parts) {
        FOR_EACH_ROW
            $to_partials
        END
    }
    $packed_products

    // Sixteen items fold each row's lanes, and then one folds those.
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll
    for (uint first_head = 0; first_head < 16 * $GROUP_ROWS; first_head += $GROUP_SIZE) {
        const uint head = first_head + tid;
        if (head < 16 * $GROUP_ROWS) {
            $to_heads
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (tid < $GROUP_ROWS && first_row + tid < $rows) {
        $to_totals
        $epilogue
    }
    #undef FOR_EACH_COL
    #undef OWN_ROW
    #undef FOR_EACH_ROW
    #undef END
    #undef FOLD_INTO_FIRST
}
