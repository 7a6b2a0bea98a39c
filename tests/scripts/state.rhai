// Variables, control flow, feeds and run-time checks. Passes on every device.
import "check" as check;

// Assignments.
let v = variable([1.0, 2.0]);
let before = v.eval();
run(group([v.assign_add(1), v.assign_add(10)]));
check::same("both updates count", [v, before], [12.0, 13.0, 1.0, 2.0]);
let w = variable(5.0);
check::same("reads", run([control_dependencies([w.assign(7)], || w * 1), w * 1]), [7.0, 5.0]);
run(control_dependencies([w.assign_add(1)], || constant(0)));
check::same("a constant waits too", w, 8.0);
let a = variable(1);
let b = variable(2);
run([a.assign(b), b.assign(a)]);
check::same("swap", [a, b], [2, 1]);
let h = w;
h = h + 1;
check::same("rebinding is no assignment", [h, w], [9.0, 8.0]);
check::fails("+= on a variable", || { let copy = w; copy += 1; }, "assign");
check::fails("index assignment on a variable", || { let copy = v; copy[0] = 1.0; }, "assign");

// An update in place leaves snapshots alone, and takes no second buffer.
let cache = variable(zeros([64, 4]));
let at = placeholder("int32", [], #{name: "at"});
let write = group([cache.assign(update_slice(cache, ones([1, 4]) * cast(at, "float32"), [at, 0]))]);
run(write, #{at: 1});
let snapshot = cache.eval();
for i in 2..5 { run(write, #{at: i}); }
check::same("in place", [cache[":6, 0"], snapshot[":3, 0"]], [0.0, 1.0, 2.0, 3.0, 4.0, 0.0, 0.0, 1.0, 0.0]);
check::fails("past the end", || run(write, #{at: 64}), "out of range");
check::same("a failed run changes nothing", sum(cache), 40.0);

// Only the branch taken runs, backward too.
let flag = placeholder("bool", [], #{name: "flag"});
let count = variable(0);
let chosen = cond(flag, count.assign_add(1), count * 1);
check::same("cond", [chosen.eval(#{flag: false}), chosen.eval(#{flag: true}), count], [0, 1, 1]);
let x = variable(-4.0);
check::same("untaken gradient", gradients(cond(x > 0, sqrt(x), x * x), [x]), [-8.0]);
check::same("lists", cond(x < 0, || [x, [1, 2]], || [x * 2, [3, 4]]), [-4.0, 1, 2]);

// Checks that kernels make.
let index = variable([0, 5]);
check::fails("gather", || gather(v, index).to_a(), "index 5 is out of range");
check::fails("scatter", || scatter_add(v, index * -1, 1.0).to_a(), "index -5 is out of range");
check::fails("class", || sparse_softmax_cross_entropy(eye(2), index).to_a(), "class 5");
check::fails("its line", || { run(assert_equal(index, 0)); synchronize(); }, "state.rhai:");
let step = sgd(0.1).minimize(check_numerics(sqrt(x), "root"));
check::fails("a check in a training step", || { run(step); synchronize(); }, "root");
check::same("the device lives on", gather(v, [1]), [13.0]);

// Shapes that are known only at run time.
let rows = placeholder("float32", [-1, 2], #{name: "rows"});
let n = shape_of(rows)[0];
let feed = #{rows: [[1, 2], [3, 4], [5, 6]]};
check::same("as a shape", run([ones([n]), arange(n), rows[rows > 4]], feed), [1.0, 1.0, 1.0, 0, 1, 2, 5.0, 6.0]);
check::fails("a wrong shape", || rows.eval(#{rows: [1, 2]}), "[?, 2]");
check::fails("a wrong dtype", || rows.eval(#{rows: constant([[1, 2]])}), "int32");
let twin = placeholder("float32", [-1, 2], #{name: "rows"});
check::fails("one name for two", || (rows + twin).eval(feed), "both");

let free = placeholder("float32", #{name: "free"});
let image = placeholder("float32", #{name: "image"});
check::same("an unknown rank",
    run([argmax(free, 1), einsum("ij->j", [free]), flatten(free, 1), gradients(prod(free) + sort(free, 0)[0], [free]),
        max_pool(image, 2)], #{free: [[1, 4], [3, 2]], image: arange(4.0).reshape([1, 2, 2, 1])}),
    [1, 0, 4.0, 6.0, 1.0, 4.0, 3.0, 2.0, 49.0, 12.0, 16.0, 25.0, 3.0]);
check::fails("a wrong rank", || max_pool(image, 2).eval(#{image: eye(2)}), "rank 4");

// Strings stay on the host.
let words = constant(["a", "b", "c"]);
check::same("strings", [words[index % 3], words == "b"], ["a", "c", false, true, false]);

// Watching nodes that would be fused away.
let seen = [];
let watched = (v * 2).breakpoint(|tensor, inputs, value| seen.push([inputs[0], value, tensor.to_a()]));
check::same("breakpoint", [sum(watched + 1).eval(), seen], [52.0, 12.0, 13.0, 24.0, 26.0, 24.0, 26.0]);
let logged = session(#{log_intermediates: true});
logged.run(softmax(v - v));
check::same("history", logged.history().map(|node| node.op), ["variable", "sub", "softmax"]);

print("state: ok");
