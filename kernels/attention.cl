// Fused attention, as in FlashAttention-2. A group has $ROWS *rows* of the scores, and walks over their *columns* in
// tiles of $COLUMNS. Rows are queries and columns are keys, but the reverse for the gradients of keys and values.
//!
//! $parts   attention_group.cl, attention_formula.cl and attention_space.cl; then a method of multiplying
//!          (attention_tiles.cl, attention_few.cl or attention_mma.cl); and then a pass (attention_forward.cl or
//!          attention_backward.cl)
//!
//! Every method defines these:
//!
//!   row_of, column_of   where an item's $ITEM_ROWS x $ITEM_COLUMNS scores lie in a tile
//!   all_reduce          gives each item the maxima or the sums of its rows, from those of its own columns
//!
//! and these for each *space*, which is `qk` for queries and keys, and `v` for values and the output:
//!
//!   hold         keeps what it wants of the rows' vectors at hand, in local memory or `HELD` registers of 16 bytes
//!   dots         gives the dot products of the rows' vectors with a tile's
//!   accumulate   adds weighted sums of a tile's vectors to `SUMS` numbers for each of an item's rows
//!   store        writes those sums
// Unrolled, a GPU has an item's arrays in registers. A CPU has no room for them, and would compile for seconds.
#if (defined __x86_64__ || defined __aarch64__) && !defined IS_NVIDIA
#define FOR_EACH(index, count) _Pragma("nounroll") for (int index = 0; index < count; index++)
#else
#define FOR_EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)
#endif
#define FOR_EACH_SCORE FOR_EACH(j, $ITEM_COLUMNS) FOR_EACH(i, $ITEM_ROWS)
#define ROW (group.first_row + ${kernel}_row_of(group.tid, i))
#define COLUMN (tile + ${kernel}_column_of(group.tid, j))
#define FORMULA(name, product) ${kernel}_##name($arguments, group, (int2)(ROW, COLUMN), product)
#define IS_VISIBLE (COLUMN < group.end && FORMULA(is_visible, 0))

// Tensor cores copy tiles ahead of their use, and `wgmma` multiplies in the background too. Work on what a
// pass `TAKE`s stays on its own side of the waits.
#if $ON_TENSOR_CORES
#define PIPELINE(step, tile) ${kernel}_##step($arguments, group, tile)
#define EXP(x) exp2_approx((x) * M_LOG2E_F)
#else
#define PIPELINE(step, tile)
#define EXP exp
#endif
#if $USES_WGMMA
#define AWAIT_ALL_BUT(products) WGMMA_WAIT(products)
#define TAKE(results) wgmma_pin((float *)results, sizeof(results) / sizeof(float))
#else
#define AWAIT_ALL_BUT(products)
#define TAKE(results)
#endif

$parts
#undef FOR_EACH
#undef FOR_EACH_SCORE
#undef ROW
#undef COLUMN
#undef FORMULA
#undef IS_VISIBLE
#undef PIPELINE
#undef EXP
#undef AWAIT_ALL_BUT
#undef TAKE
