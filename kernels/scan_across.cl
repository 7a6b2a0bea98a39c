// Each item scans one segment of a line alone. Neighbouring items have neighbouring lines.
$work {
    const ulong item = (ulong)me.group * me.width + me.x, line = item % $lines, segment = item / $lines;
    if (segment >= $segments) return;
    const ulong start = line / $inner * $len * $inner + line % $inner;
    const ulong begin = segment * $segment_len, end = min(begin + $segment_len, (ulong)$len);
    $T before = $identity, own = $identity;
#if $segments > 1
    #pragma unroll 8
    for (ulong earlier = 0; earlier < segment; earlier++) before = $combine(before, b1[earlier * $lines + line]);
#endif
    #pragma unroll 16
    for (ulong at = begin; at < end; at++) {
        own = $combine(own, b0[start + at * $inner]);
        $result[start + at * $inner] = $combine(before, own);
    }
}
