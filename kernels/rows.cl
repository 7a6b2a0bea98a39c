// `lanes` items share each row, and a group holds as many rows as its size allows.
$work {
    const uint lane = $lane, lanes = $lanes, pitch = $pitch, place = me.y * me.width + me.x;
    const $Index wanted_row = ($Index)me.group * $slots + $slot;

    // Items past the last row still take part in barriers, if there are any.
    if (!$is_shared && wanted_row >= $rows) return;
    const bool live = !$is_shared || $is_full || wanted_row < $rows, has_fixed_lanes = $has_fixed_lanes;
    const $Index row = live ? wanted_row : 0, segment = $segments > 1 ? me.layer : 0;
    const $Index begin = segment * $segment_len, end = min(begin + ($Index)$segment_len, ($Index)$row_len);
    // Aligned vectors follow the first `head` elements. Those and the last few are spares.
    const $Index head = min(($Index)($head), end - begin), vectors = (end - begin - head) / $width;
    const uint spares = $is_ragged ? end - begin - vectors * $width : 0;
    $body
}
