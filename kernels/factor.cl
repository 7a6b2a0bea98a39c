// One operand of a matmul. Each item of a team fetches vectors that run the way that is dense in memory.
enum { $name_FETCHES = ($TILE * $DEPTH / $WIDTH + $ITEMS - 1) / $ITEMS };

// Where in the tile an item's vector number `u` starts.
INLINE int $name_side(uint item, int u) {
    return $along_k ? item / ($DEPTH / $WIDTH) + u * ($ITEMS / ($DEPTH / $WIDTH)) : item % ($TILE / $WIDTH) * $WIDTH;
}

INLINE int $name_depth(uint item, int u) {
    return $along_k ? item % ($DEPTH / $WIDTH) * $WIDTH : item / ($TILE / $WIDTH) + u * ($ITEMS / ($TILE / $WIDTH));
}

INLINE bool $name_is_busy(uint item, int u) {
    return (u + 1) * $ITEMS <= $TILE * $DEPTH / $WIDTH || u * $ITEMS + item < $TILE * $DEPTH / $WIDTH;
}

// An element's inner coordinate is `k + depth`, given apart so that a loop over `k` keeps the rest.
INLINE long $name_place($Index batch, $Signed side, $Signed k, int depth) {
    return $place;
}

INLINE bool $name_exists($Index batch, $Signed side, $Signed k, int depth) {
    return ($SIDE % $TILE == 0 || side < $SIDE) & ($K % $DEPTH == 0 || k + depth < $K)$bounds;
}

INLINE $S $name_one(__global const $S *from, $Index batch, $Signed side, $Signed k, int depth) {
    return $name_exists(batch, side, k, depth) ? from[$name_place(batch, side, k, depth)] : 0;
}

INLINE $S4 $name_four(__global const $S *from, $Index batch, $Signed side, $Signed k, int depth) {
    if ($is_aligned) {
        if (!$name_exists(batch, side, k, depth)) return ($S4)0;
        return *(__global const $S4 *)(from + $name_place(batch, side, k, depth));
    }
    #define NEXT(by) $name_one(from, batch, side + by * !$along_k, k, depth + by * $along_k)
    return ($S4)(NEXT(0), NEXT(1), NEXT(2), NEXT(3));
    #undef NEXT
}
