//! Maps a group to its tile of a matmul: `m0` and `n0` in the result `matrix`, which is the product number
//! `batch` summed over `k_begin..k_end`.
//!
//! $Index, $Signed         the types of positions
//! $TILE_M, $TILE_N        the shape of a tile
//! $tiles_m, $tiles_n      the number of tiles down and across a result
//! $batch, $k              the number of products, and their inner dimension
//! $split_k, $k_per_split  split-k: each of that many parts of the inner dimension has results of its own
// Grouped rasterisation: groups go down a band of 8 tiles before they go across, so that they share what
// is in the cache.
const uint tile = item.group_x % ($tiles_m * $tiles_n);
const uint band_start = tile / (8 * $tiles_n) * 8;
const uint tile_in_band = tile % (8 * $tiles_n);
const uint band_height = $tiles_m % 8 == 0 ? 8 : min(8u, $tiles_m - band_start);
const $Signed m0 = (band_start + tile_in_band % band_height) * ($Signed)$TILE_M;
const $Signed n0 = tile_in_band / band_height * ($Signed)$TILE_N;
const $Index matrix = item.group_x / ($tiles_m * $tiles_n);
const $Index batch = matrix % $batch;
const $Signed k_begin = $split_k == 1 ? 0 : matrix / $batch * $k_per_split;
const $Signed k_end = min(k_begin + $k_per_split, ($Signed)$k);
