// `argmax` and `argmin` along rows that are long enough to be split. Passes on every device.
import "check" as check;

const LEN = 40001;

// Each row is zero but for some `[position, value]`.
let marks = [
    [[9000, 3], [9001, 3], [39000, 3], [40000, -2]],
    [[5, inf], [20000, nan], [30000, nan], [35000, -inf]],
    [],
    [[40000, 1], [17000, -1], [33000, -1]],
];
let want = [[9000, 20000, 0, 40000], [40000, 20000, 0, 17000]];

let rows = with_device("/cpu:0", || {
    let marked = |own| own.reduce(|row, mark| where(arange(LEN) == mark[0], mark[1], row), zeros([LEN]));
    stack(marks.map(marked)).eval()
});
let columns = variable(with_device("/cpu:0", || rows.T.cast("bfloat16").eval()));
rows = variable(rows);

let before = stats().opencl_launches;
check::same("rows", argmax(rows * 2, 1), want[0]);
assert(stats().opencl_launches - before <= 2);
check::same("columns", [argmax(columns, 0), argmin(columns, 0)], want);
print("first extremes: ok");
