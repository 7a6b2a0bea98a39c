//! Ends a pass of reduce_packed.cl. It folds each line of the lanes' results into its first few, the *heads*.
//!
//! $HEADS   their number
//! $folds   a statement for each reduction, which folds the results from `head` on of the row `r`
barrier(CLK_LOCAL_MEM_FENCE);
if (lane < $ROWS * $HEADS) {
    const uint r = lane / $HEADS, head = lane % $HEADS;
    $folds
}
barrier(CLK_LOCAL_MEM_FENCE);
