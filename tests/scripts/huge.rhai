// Checks tensors of more than 2^31 elements against closed forms. With no argument it needs 5 GB; with `all`, 60.

import "check" as check;

const ROWS = 129 * 256;
const COLUMNS = 1 << 16;
const LAST = ROWS * COLUMNS - 1;
// The sum of all bytes.
const CYCLE = 255 * 128;

// Each element is its row plus its column, wrapped.
let x = (cast(arange(ROWS), "uint8")[":, None"] + cast(arange(COLUMNS), "uint8")).eval();
let flat = flatten(x);
check::same("sum", sum(x), CYCLE * 256 * ROWS);
check::same("ends", [flat[LAST], flat[[LAST - 3]][0], flip(flat, 0)[1], x[-2][5]], [254, 251, 253, 3]);

if "all" in ARGS {
    check::same("rows", all(sum(x, 1) == CYCLE * 256), true);
    check::same("columns", all(sum(x, 0) == CYCLE * 129), true);
    check::same("transpose", transpose(x).eval()[-1]["-3:"], [252, 253, 254]);
    let marked = update_slice(flat & 1, constant([9], "uint8"), [LAST - 1]).eval();
    check::same("argmax", argmax(marked), LAST - 1);
    check::same("top_k", top_k(marked, 1)[1], [LAST - 1]);
    check::same("concat", concat([flat, constant([7], "uint8")], 0).eval()["-2:"], [254, 7]);
    check::same("arange", cast(floor_div(arange(LAST + 1), 1 << 25), "uint8").eval()[-1], LAST >> 25);
    marked = ();

    let bits = cast(x & 1, "float32").eval();
    check::same("mean", mean(bits), 0.5);
    check::same("matrix by vector", (bits @ ones([COLUMNS])).eval()[-1], COLUMNS / 2.0);
    check::same("vector by matrix", (ones([ROWS]) @ bits).eval()[-1], ROWS / 2.0);
    check::same("matmul", (bits @ ones([COLUMNS, 64])).eval()[-1][-1], COLUMNS / 2.0);
    check::same("outer", (bits[":, :16"] @ bits[0..16]).eval()[-1]["-2:"], [0.0, 8.0]);
    check::same("softmax", softmax(bits).eval()[-1][-1] * COLUMNS, 2.0 / (1.0 + exp(1.0)));
    check::same("cumsum", cumsum(bits, 1).eval()[-1][-1], COLUMNS / 2.0);
    check::same("scatter_add", scatter_add(flatten(bits), [LAST], [5.0]).eval()["-2:"], [1.0, 5.0]);
    let image = bits.reshape([129, 256, COLUMNS / 16, 16]);
    check::same("conv2d", conv2d(image, ones([2, 1, 16, 16]), #{padding: "SAME"}).eval()[-1][-2][-1][-1], 16.0);
    // Draws would repeat if the counter were cut to 31 bits.
    let draws = random_uniform([LAST + 1]).eval();
    check::same("random", mean(draws[0..99] == draws[1 << 31..(1 << 31) + 99]).eval() < 0.1, true);
}
print("huge: ok");
