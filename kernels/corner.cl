// Groups go down a band of 8 tiles before they go across, so that they share what is in the cache.
const uint tile = me.group % ($TILES_DOWN * $TILES_ACROSS), band = tile / (8 * $TILES_ACROSS) * 8;
const uint within = tile % (8 * $TILES_ACROSS), height = $TILES_DOWN % 8 == 0 ? 8 : min(8u, $TILES_DOWN - band);
const $Signed top = (band + within % height) * ($Signed)$ROWS, left = within / height * ($Signed)$COLUMNS;
const $Index product = me.group / ($TILES_DOWN * $TILES_ACROSS), batch = product % $BATCH;
const $Signed begin = $PARTS == 1 ? 0 : product / $BATCH * $PART_LEN, end = min(begin + $PART_LEN, ($Signed)$K);
