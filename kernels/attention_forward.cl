// The forward pass, with an online softmax. A row's sums are relative to a *shift*, which follows its largest score.
//! $maxima, $sums        the addresses of a line's statistics
//! $ZEROES_EMPTY_ROWS    whether a row that sees nothing gives zeros, and not NaN
//! $OVERLAPS_TILES       whether a tile's last product runs on into the next one's turn
//! $STARTS_EARLY         whether, in a sequence, it finds its columns and asks for them before it waits
//! $IS_LINEAR            whether a score is just a multiple of the product
INLINE void ${kernel}_work($parameters, const WorkItem item, __local ulong4 *smem) {
    ${kernel}_Group group = ${kernel}_locate($arguments, item, smem);
    uint4 queries[${kernel}_qk_HELD];
#if $STARTS_EARLY
    group = ${kernel}_skip_hidden($arguments, group);
    if (item.awaited > 0) {
        ${kernel}_qk_prefetch($arguments, group);
        ${kernel}_v_prefetch($arguments, group);
    }
    await_earlier_stage(item);
    ${kernel}_qk_hold($arguments, group, queries);
#else
    ${kernel}_qk_hold($arguments, group, queries);
    group = ${kernel}_skip_hidden($arguments, group);
#endif
    PIPELINE(start, group.begin);

    // Beside tensor cores each instruction counts. So a positive scale waits to join the exponent's own, and the
    // shift may lag until weights near 256, which spares most tiles the decay of their sums.
    const float scale = $ON_TENSOR_CORES && $IS_LINEAR ? ${kernel}_score($arguments, group, (int2)0, 1) : 0;
    const bool defers_scale = scale > 0;
    const float deferred_scale = defers_scale ? scale : 1;
    const float max_lag = $ON_TENSOR_CORES ? 5.5f : 0;

    float maxima[$ITEM_ROWS];
    float shifts[$ITEM_ROWS];
    float sums[$ITEM_ROWS];
    float outputs[$ITEM_ROWS][${kernel}_v_SUMS];
    FOR_EACH(i, $ITEM_ROWS) {
        maxima[i] = -INFINITY;
        shifts[i] = -FLT_MAX;
        sums[i] = 0;
        FOR_EACH(d, ${kernel}_v_SUMS) outputs[i][d] = 0;
    }
    TAKE(outputs);

    #pragma unroll 1
    for (int tile = group.begin; tile < group.end; tile += $COLUMNS) {
        float scores[$ITEM_ROWS][$ITEM_COLUMNS];
        PIPELINE(await_tile, tile);
        ${kernel}_qk_dots($arguments, group, tile, queries, scores);
        PIPELINE(copy_ahead, tile);
        AWAIT_ALL_BUT(0);
        TAKE(scores);
        TAKE(outputs);
        if (!defers_scale) FOR_EACH_SCORE scores[i][j] = FORMULA(score, scores[i][j]);
        if (${kernel}_needs_mask($arguments, group, tile))
            FOR_EACH_SCORE scores[i][j] = IS_VISIBLE ? scores[i][j] : -INFINITY;

        // These skip NaN, which reaches the sums all the same.
        float peaks[$ITEM_ROWS];
        FOR_EACH_SCORE peaks[i] = j == 0 ? scores[i][j] : fmax(peaks[i], scores[i][j]);
        ${kernel}_all_reduce(group, peaks, true);
        FOR_EACH(i, $ITEM_ROWS) {
            maxima[i] = fmax(maxima[i], peaks[i] * deferred_scale);
            if (maxima[i] - shifts[i] > max_lag) {
                const float decay = EXP(shifts[i] - maxima[i]);
                shifts[i] = maxima[i];
                sums[i] *= decay;
                FOR_EACH(d, ${kernel}_v_SUMS) outputs[i][d] *= decay;
            }
        }

#if $ON_TENSOR_CORES
        ${kernel}_exponentiate(scores, deferred_scale, shifts);
#else
        FOR_EACH_SCORE scores[i][j] = exp(scores[i][j] - shifts[i]);
#endif
        FOR_EACH_SCORE {
            sums[i] += scores[i][j];
            scores[i][j] *= FORMULA(gain, 0);
        }
        ${kernel}_v_accumulate($arguments, group, tile, scores, outputs);
#if !$OVERLAPS_TILES
        AWAIT_ALL_BUT(0);
        TAKE(outputs);
#endif
    }
    AWAIT_ALL_BUT(0);
    TAKE(outputs);
    PIPELINE(finish, group.end);

    ${kernel}_all_reduce(group, sums, false);
    FOR_EACH(i, $ITEM_ROWS) {
        const int line = ROW;
        if (line < $rows && ${kernel}_column_of(group.tid, 0) == 0) {
            *$maxima = maxima[i];
            *$sums = max_lag > 0 && shifts[i] < maxima[i] ? sums[i] * EXP(shifts[i] - maxima[i]) : sums[i];
        }
        const float reciprocal = 1 / sums[i];
        const bool is_zero = $ZEROES_EMPTY_ROWS && sums[i] == 0;
        FOR_EACH(d, ${kernel}_v_SUMS) outputs[i][d] = is_zero ? 0 : outputs[i][d] * reciprocal;
    }
    ${kernel}_v_store($arguments, group, outputs);
}
