// `lanes` items share each row, and a group holds as many rows as its size allows.
__kernel void $kernel($arguments) {
    $scratch
    const uint lane = $shared ? get_local_id($along) : 0, lanes = $shared ? get_local_size($along) : 1;
    const uint place = get_local_id(1) * get_local_size(0) + get_local_id(0);
    const uint pitch = $along == 0 ? 1 : get_local_size(0);
    const $Index wanted_row = ($Index)get_group_id(0) * get_local_size(1 - $along) + get_local_id(1 - $along);

    // Items past the last row still take part in barriers, with nothing to do.
    const bool live = wanted_row < $rows;
    const $Index row = live ? wanted_row : 0, segment = get_group_id(2);
    const $Index begin = segment * $segment_len;
    const $Index end = live ? min(begin + ($Index)$segment_len, ($Index)$row_len) : begin;
    $body
}
