// A fused reduction of matrices with vectors that all rows share. $LANES items share $ROWS rows, and each keeps to the
// same columns in all of them. So it computes its part of a vector once, and has all its loads in flight at the start.
//! $parameters            the kernel's buffers, scalars and extents
//! $Index                 the unsigned type of positions
//! $rows, $row_len        the number of rows, and their length
//! $WIDTH, $ITERS         the elements in a vector of memory, and the most such vectors that a lane has in a row
//! $GROUP_ROWS            the rows of a group, which has one or more sets of lanes
//! $uniforms              statements that are the same for every element
//! $held                  declarations of all that an item loads, and of its accumulators
//! $shared_loads, $loads  statements that load the vector at `col`: once, and for each `row`
//! $row_values            statements for a `row` that come before its reductions
//! $prologue              the reductions of the shared vectors, and what follows from them
//! $shared_elements       statements for the vectors at `col`
//! $products              statements for the matrices there, which add to the accumulators
//! $to_partials, $to_heads, $to_totals   the three stages of reducing the accumulators across lanes
//! $epilogue              statements that finish a `row` and store it
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    const uint tid = item.local_x;
    const uint lanes = $LANES;
    const uint lane = tid % lanes;
    const uint lane_stride = 1;
    const bool has_fixed_lanes = true;
    const $Index first_row = ($Index)item.group_x * $GROUP_ROWS;
    const uint first_own_row = tid / lanes * $ROWS;
    $uniforms

    // Past the end of a row or a matrix, the last elements are read again. That needs no branch.
    #define FOR_EACH_COL _Pragma("unroll") for (uint iter = 0; iter < $ITERS; iter++) { \
        const bool is_inside = (iter * lanes + lane) * $WIDTH < $row_len; \
        const $Index col = is_inside ? (iter * lanes + lane) * $WIDTH : $row_len - $WIDTH;
    #define FOR_EACH_ROW _Pragma("unroll") for (uint own = 0; own < $ROWS; own++) { \
        const $Index row = min(first_row + first_own_row + own, ($Index)$rows - 1);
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

    // Sixteen items fold each row's lanes, and then one folds those.
    FOR_EACH_ROW
        $to_partials
    END
    barrier(CLK_LOCAL_MEM_FENCE);
    if (tid < 16 * $GROUP_ROWS) {
        $to_heads
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (tid < $GROUP_ROWS && first_row + tid < $rows) {
        $to_totals
        $epilogue
    }
    #undef FOR_EACH_COL
    #undef FOR_EACH_ROW
    #undef END
    #undef FOLD_INTO_FIRST
}
