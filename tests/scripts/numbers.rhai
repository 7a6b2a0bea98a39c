// What has no table of expected values: long rows, the range and evenness of draws, and slips.
import "check" as check;

// Rows long enough to be split. The fourth has segments that need different scales.
let n = 32768;
let host = session(#{evaluators: "native"});
let signs = cast(arange(n) % 2 * 2 - 1, "float32");
let mixed = signs * where(arange(n) < n / 2, 1e-30, 1e30);
let rows = host.run(stack([signs * 1e30, signs * 1e-30, signs * 3e38, mixed, signs + 1.6e7, fill([n], 1000.1)]));
let results = run([std(rows, 1), norm(rows, 1), mean(abs(rows), 1)]);
let in_units = |values, units| values.to_a().map(|value, at| value / units[at]);
let units = [1e30, 1e-30, 3e38, 1e30, 1.6e7, 1000.1];
let root = sqrt(n * 1.0);
let spreads = in_units.call(results[0], units.extract(0, 4) + [1, 1]);
check::same("std", spreads, [1.0, 1.0, 1.0, 0.7071068, 1.0, 0.0]);
check::same("norm", in_units.call(results[1], units), [root, root, inf, 128.0, root, root]);
check::same("mean", in_units.call(results[2], units), [1.0, 1.0, 1.0, 0.5, 1.0, 1.0]);

// Each alone, where only some rows need the second sum: split or whole, along rows or down columns.
for len in [n, 512] {
    let short = host.run(rows[`:, ${(n - len) / 2}:${(n + len) / 2}`]);
    let root = sqrt(len * 1.0);
    for (x, axis) in [variable(host.run(transpose(short))), variable(short)] {
        let norms = in_units.call(run(norm(x, axis)), units);
        check::same(`norm of ${x.shape}`, norms, [root, root, inf, root / sqrt(2.0), root, root]);
        let means = in_units.call(run(mean(abs(x), axis)), units);
        check::same(`mean of ${x.shape}`, means, [1.0, 1.0, 1.0, 0.5, 1.0, 1.0]);
    }
}

// Each case is the options, and a point with the share of draws that lie below it.
set_random_seed(1);
let top = 9223372036854775807;
let cases = [
    [#{min: 1, max: 2, dtype: "bfloat16"}, 1.0078125, 0.0078125],
    [#{min: -0.7, max: 0.3, dtype: "bfloat16"}, -0.5, 0.2],
    [#{min: -65504, max: 65504, dtype: "float16"}, 32752, 0.75],
    [#{min: 1e8, max: 100000016.0, dtype: "float32"}, 100000008.0, 0.5],
    [#{min: -3e38, max: 3e38, dtype: "float32"}, 1.5e38, 0.75],
    [#{min: -1.6e308, max: 1.6e308, dtype: "float64"}, -0.8e308, 0.25],
    [#{min: 0, max: 256, dtype: "uint8"}, 64, 0.25],
    [#{min: 0, max: 6917529027641081856, dtype: "int64"}, 4611686018427387904, 2.0 / 3],
    [#{min: -top, max: top, dtype: "int64"}, 0, 0.5],
    [#{min: top - 3, max: top, dtype: "int64"}, top - 2, 1.0 / 3],
    [#{min: 0, max: 1.2e19, dtype: "uint64"}, 6000000000000000000, 0.5],
    [#{min: 0, max: 2.0 ** 64.0, dtype: "uint64"}, top, 0.5],
];
let count = 20000;
let draws = run(cases.map(|entry| random_uniform([count], entry[0])));
// A plain integer cannot hold every uint64.
let plain = |bound| if bound.dtype == "uint64" { cast(bound, "float64") } else { bound };
let summaries = host.run(draws.map(|drawn, at| {
    [plain.call(min(drawn)), plain.call(max(drawn)), mean(drawn < cases[at][1])]
}));
for (entry, at) in cases {
    let options = entry[0];
    let share = entry[2];
    let summary = summaries[at];
    let is_inside = summary[0] >= options.min && summary[1] < options.max;
    let is_even = abs(summary[2] - share) < 4 * sqrt(share * (1 - share) / count);
    check::same(`${options} gave ${summary}`, [is_inside, is_even], [true, true]);
}
let truncated = truncated_normal([count], #{mean: 10, stddev: 0.3, dtype: "bfloat16"});
let limit = sqrt(6.0 / 410);
check::same("16-bit bounds", host.run([
    max(abs(cast(glorot_uniform([200, 210], #{dtype: "bfloat16"}), "float32"))) <= limit,
    max(abs(cast(truncated, "float32") - 10)) <= 0.6,
    abs(mean(dropout(ones([count], "bfloat16"), 0.001) == 0) - 0.001) < 0.0008,
]), [true, true, true]);

// An update of a 16-bit variable is rounded once.
let half = variable([-60000.0], "float16");
run(half.assign_add(70000));
check::same("assign_add", half, [10000.0]);

let w = variable([1.0, 2.0]);
let optimizer = sgd(1.0);
let clipped = clip_by_global_norm(optimizer.compute_gradients(sum(w * w), [w]), 1.0);
check::same("norm of pairs", clipped[1], 4.472136);
run(optimizer.apply_gradients(clipped[0]));
check::same("clipped pairs", w, [0.5527864, 1.1055728]);

let image = ones([1, 3, 3, 1]);
check::fails("plain power", || constant([2]) ** -1, "negative power -1");
check::fails("tensor power", || (2 ** variable([1, -3])).to_a(), "negative power -3");
check::fails("padding before", || max_pool(image, 2, #{padding: [[2, 0], [0, 0]]}), "wholly in the padding");
check::fails("padding after", || avg_pool(image, 1, #{padding: [[0, 0], [0, 1]]}), "wholly in the padding");
check::same("padding that no window reaches", avg_pool(image, 3, #{padding: [[0, 2], [0, 2]]}), [1.0]);
check::fails("past the dtype", || random_uniform([1], #{max: 257, dtype: "uint8"}), "does not fit");
check::fails("past float16", || random_uniform([1], #{max: 1e5, dtype: "float16"}), "does not fit");
check::fails("empty range", || random_uniform([1], #{min: 3, max: 3, dtype: "int32"}), "no integer");
check::fails("fraction", || random_uniform([1], #{max: 2.5, dtype: "int32"}), "whole");
check::fails("permutation", || permutation(300, #{dtype: "uint8"}), "does not fit");
check::fails("limit", || clip_by_global_norm([w], -1), "0 or more");
check::fails("mixed list", || clip_by_global_norm([[w * 2, w], w], 1), "mixes");
check::fails("period", || exponential_decay(1.0, 5, 0, 0.5, #{staircase: true}), "cannot be 0");

print("numbers: ok");
