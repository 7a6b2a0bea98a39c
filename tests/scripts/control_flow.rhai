// Loops and branches in the graph: states, counts, variables, random numbers, and errors.
import "check" as check;

let xs = constant([1.0, 2.0, 3.0]);
check::same("sums", scan(|total, x| [total + x, total], 0.0, xs), [6.0, [0.0, 1.0, 3.0]]);
check::same("reverse", scan(|total, x| [total + x, total], 0.0, xs, #{reverse: true}), [6.0, [5.0, 3.0, 0.0]]);
check::same("a count", scan(|total, i| [total + i, i * i], 0, 4), [6, [0, 1, 4, 9]]);
check::same("no rounds", scan(|total, i| [total + 1, [i, i]], 7, 0)[0], 7);
check::same("empty stacks", scan(|h, x| [h, h], xs, zeros([0, 2]))[1].eval().shape, [0, 3]);
check::same("swapped state", scan(|s, i| [[s[1], s[0] + s[1]], ()], [0, 1], 30)[0], [832040, 1346269]);
check::same("one row in each round", scan(|h, i| { h[-1 - i] = i; [h, ()] }, zeros([4], "int32"), 3)[0], [0, 2, 1, 0]);
check::same("functions of vectors", scan(|v, i| [log(exp(v + 1)), ()], arange(20) * 1.0, 30)[0], (arange(20) + 30.0).to_a());
check::same("no state", scan(|s, x| [(), 2 * x], (), xs)[1], [2.0, 4.0, 6.0]);
check::same("indexed by the round", scan(|total, i| [total * 2 + xs[i % 3], ()], 0.0, 12)[0], 6435.0);
check::same("a plain number widens", scan(|total, x| [total + x, ()], 0.0, xs.cast("float64"))[0].dtype, "float64");
check::same("narrow integers wrap", scan(|n, i| [n + 100, ()], constant(0, #{dtype: "uint8"}), 20)[0], 208);
let z = scan(|z, i| [z * complex(0.0, 1.0), z], complex(1.0, 0.0), 13);
check::same("complex", [real(z[0]), imag(z[0]), real(z[1])[:3]], [0.0, 1.0, 1.0, 0.0, -1.0]);

let [last, ys] = scan(|s, x| [#{n: s.n + 1, top: maximum(s.top, x.a * x.b)}, #{both: [x.a, x.b]}], #{n: 0, top: 0.0}, #{a: xs, b: xs[::-1]});
check::same("maps", [last.n, last.top, ys.both[1]], [3, 4.0, [3.0, 2.0, 1.0]]);

let rows = placeholder("float32", [-1, -1], #{name: "rows"});
let scale = variable(2.0);
let total = scan(|total, row| [total + scale * sum(row * row), ()], 0.0, rows)[0];
let slope = gradients(total, [scale])[0];
check::same("fed", run([total, slope], #{rows: [[1, 2], [3, 4]]}), [60.0, 30.0]);
check::same("fed again", run([total, slope], #{rows: ones([20, 3])}), [120.0, 60.0]);
let count = placeholder("int32", [], #{name: "count"});
check::same("a fed count", scan(|p, i| [p * 2, p], 1, count)[1].eval(#{count: 4}), [1, 2, 4, 8]);

let collatz = |n| while_loop(|s| s[0] != 1, |s| [cond(s[0] % 2 == 0, floor_div(s[0], 2), 3 * s[0] + 1), s[1] + 1], [n, 0])[1];
check::same("while", [collatz.call(27), collatz.call(1)], [111, 0]);
check::same("vmap of while", vmap(collatz, [constant([27, 1, 6])]), [111, 0, 8]);
check::same("max_steps", while_loop(|x| true, |x| x + 1, 0, #{max_steps: 1000}), 1000);
check::same("examples that end early pass no check", vmap(|i| while_loop(|s| s[0] < 3, |s| [s[0] + 1, s[1] + xs[s[0]]], [i, 0.0])[1], [arange(4)]), [6.0, 5.0, 3.0, 0.0]);

// 1.01^232 is the first power past 10. The stacks of its gradient grow twice.
let rate = variable(1.01);
let grown = while_loop(|x| x < 10, |x| x * rate, 1.0);
let slope = gradients(grown, [rate])[0];
check::same("gradients of while", [grown, slope, gradients(slope, [rate])[0]], [1.01 ** 232.0, 232.0 * 1.01 ** 231.0, 232.0 * 231.0 * 1.01 ** 230.0]);
run(rate.assign(4.0));
check::same("another count", [grown, slope], [16.0, 8.0]);

let counter = variable(0);
let seen = scan(|s, i| [(), counter.assign_add(i)], (), 5)[1];
check::same("assignments", [run(seen), counter], [[0, 1, 3, 6, 10], 10]);
check::same("assignments again", [run(seen), counter], [[10, 11, 13, 16, 20], 20]);
let rounds = while_loop(|n| counter < 25, |n| control_dependencies([counter.assign_add(2)], || n + 1), 0);
check::same("a test reads a variable", [run(rounds), counter], [3, 26]);
let doubled = control_dependencies([counter.assign(1)], || scan(|s, i| [s + counter * 2, ()], 0, 3)[0]);
check::same("a loop waits for its dependencies", run(doubled), 6);
let nested = scan(|s, i| [(), scan(|s, j| [(), counter.assign(counter * 2)], (), 3)[1]], (), 2)[1];
check::same("nested assignments", [run(nested), counter], [[2, 4, 8, 16, 32, 64], 64]);
let evens = scan(|s, i| [(), cond(i % 2 == 0, || counter.assign_add(1), || counter + 0)], (), 4)[1];
check::same("assignments in a branch", [run(evens), counter], [[65, 65, 66, 66], 66]);

// Each step of SGD takes w from 1 a fifth of the way to 3.
let w = variable(1.0);
let [_, trained] = scan(|s, i| [(), sgd(0.1).minimize(square(w - 3), #{var_list: [w]})], (), 10);
run(trained);
check::same("training in a loop", w, 3.0 - 2.0 * 0.8 ** 10.0);

// With a momentum of 0.5, two batches of mean 1 and 3 leave 0.25 + 1.5.
let [running_mean, running_variance] = [0.0, 1.0].map(|first| variable([first], #{trainable: false}));
let normalise = |batch| batch_norm(batch, running_mean, running_variance, #{scale: w, training: true, momentum: 0.5});
let normalised = scan(|s, batch| [(), normalise.call(batch)], (), constant([[[0.0], [2.0]], [[2.0], [4.0]]]))[1];
run(gradients(square(normalised), [w]));
check::same("a gradient alone runs the assignments", running_mean, [1.75]);

let draws = scan(|s, i| [(), scan(|s, j| [(), [random_uniform([]), rand([])]], (), 5)[1]], (), 12)[1];
let [first, second] = [run(draws), run(draws)];
check::same("each round draws anew", first.map(|drawn| unique(drawn).shape[0]), [60, 60]);
check::same("only `rand` is fixed", [any(first[0] == second[0]), all(first[1] == second[1])], [false, true]);
let dropped = scan(|h, i| [h + sum(dropout(scale * ones([50]), 0.5)), ()], 0.0, 20)[0];
let [value, slope] = run([dropped, gradients(dropped, [scale])[0]]);
check::same("a gradient sees the same draws", slope, value.to_f() / 2);

let picked = cond(scale > 1, || #{a: xs, b: [scale, 1]}, #{a: -xs, b: [scale * 2, 0]});
check::same("cond of states", [picked.a, picked.b], [[1.0, 2.0, 3.0], [2.0, 1]]);
let signum = |x| case_of([[x < 0, -1], [|| x == 0, || 0]], 1);
check::same("case_of", [-2, 0, 2].map(|x| signum.call(constant(x))), [-1, 0, 1]);
let x = placeholder("float32", [], #{name: "x"});
let root = cond(x > 0, || sqrt(x), || x * 0.5);
check::same("an untaken branch gives no NaN", [-4, 4].map(|value| gradients(root, [x])[0].eval(#{x: value})), [0.5, 0.25]);

let step = cond(sum(xs * x) > 0, || counter.assign_add(1), || counter.assign_sub(100));
run(counter.assign(0));
let plans = [1, -1, 1, 1, -1, -1, 1].map(|sign| { run(step, #{x: sign}); stats().plans_built });
check::same("each path is planned once", [counter, plans[-1]], [-296, plans[1]]);

check::fails("shape", || scan(|h, x| [concat([h, h]), ()], xs, 3), "from float32[3] into float32[6]");
check::fails("dtype", || while_loop(|s| s.n < 3, |s| #{n: s.n + 0.5}, #{n: 0}), "`state.n` from int32[] into float32[]");
check::fails("nesting", || scan(|s, x| [[s, s], ()], 0, 3), "turns int32[] into [int32[], int32[]]");
check::fails("no pair", || scan(|s, x| s + x, 0, 3), "`[state, y]`");
check::fails("a pair of numbers", || scan(|s, x| s, [0, 0, 0], 3), "an array of 3");
check::fails("test", || while_loop(|s| s, |s| s, xs), "one boolean, not float32[3]");
check::fails("lengths", || scan(|s, x| [s, ()], 0, [xs, ones([4])]), "`xs[0]` has 3 rows, but `xs[1]` has 4");
check::fails("fed lengths", || scan(|s, x| [s + x[0] + sum(x[1]), ()], 0.0, [xs, rows])[0].eval(#{rows: ones([2, 2])}), "3 rows");
check::fails("a negative count", || scan(|s, i| [s, ()], 0, count)[0].eval(#{count: -1}), "cannot be -1");
check::fails("a shape that changes in a run", || scan(|h, i| [h[h > i], ()], xs, 3)[0].eval(), "keep its shape");
check::fails("rows that differ", || scan(|s, i| [(), xs[xs > i]], (), 3)[1].eval(), "keep its shape");
check::fails("reading a stand-in", || scan(|s, i| [s + i.to_i(), ()], 0, 3), "print_op");
check::fails("a late index", || run(scan(|s, i| [(), counter.assign_add(1) + ones([40])[i]], (), 41)[1]), "index 40");
check::same("a failed loop changes no variable", counter, -296);

enable_eager_execution();
let [total, seen] = scan(|total, x| [total + x, counter.assign_add(1)], 0.0, xs);
check::same("eager", [total, seen, counter], [6.0, [-295, -294, -293], -293]);
disable_eager_execution();
print("done");
