// Long chains take other paths than short ones do. Each is checked against the same sums on plain numbers.
import "check" as check;

// Each predicate rests on the last result.
let x = variable(1.0);
let y = x;
let plain = 1.0;
let slope = 1.0;
for i in 0..24 {
    y = cond(y > 0, y * 0.5 - 1.25, y * 1.5 + 2);
    slope *= if plain > 0 { 0.5 } else { 1.5 };
    plain = if plain > 0 { plain * 0.5 - 1.25 } else { plain * 1.5 + 2 };
}
check::same("a chain of cond", run([y, gradients(y, [x])[0]]), [plain, slope]);

// Predicates see the assignments before them, each of which happens once.
let n = variable(27);
let steps = variable(0);
let done = group([]);
for i in 0..12 {
    done = control_dependencies([done], || cond(n % 2 == 0,
        || group([n.assign(floor_div(n, 2))]), || group([n.assign(3 * n + 1), steps.assign_add(1)])));
}
run(done);
check::same("Collatz", [n, steps], [322, 6]);
let count = variable(0);
check::same("an earlier fetch", run([count.assign_add(1), cond(count.assign_add(1) == 2, 10, 20)]), [1, 10]);

// Predicates and results see the same draws.
let walk = constant(0.0);
let lowest = constant(0.0);
for i in 0..12 {
    let next = walk + random_normal([]);
    walk = cond(next > 0, next, -next);
    lowest = minimum(lowest, walk);
}
for i in 0..3 { check::same("draws", run(lowest), 0.0); }

// Below the branch that ends the nest, an index would be out of range.
let table = variable([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 0.0]);
let nest = x;
for i in range(15, -1, -1) {
    let at = variable(i);
    nest = cond(table[at] > 0, nest + table[at] * x, x * x);
}
let slopes = gradients(nest, [x, table]);
let ones_but_last = [];
ones_but_last.pad(11, 1.0);
check::same("nested", run([nest, slopes]), [67.0, 68.0, ones_but_last, 0.0]);

// A read sees what its dependencies rest on, and no other assignment.
let vs = [];
for i in 0..20 { vs.push(variable(0)); }
let links = [group([])];
for i in 0..40 {
    let v = vs[i % 20];
    links.push(control_dependencies([links[i]], || v.assign(v + i)));
}
let seen = control_dependencies([links[5]], || control_dependencies([links[25], links[2]], || stack(vs)));
let want = [];
for i in 0..20 { want.push(if i < 5 { 2 * i + 20 } else { i }); }
check::same("dependencies", run([links[40], seen])[1], want);

// Slices and gathers that overlap.
let data = variable(arange(24.0));
let total = constant(0.0);
let counts = [];
counts.pad(24, 0.0);
for i in 0..20 {
    total += sum(data[i..i + 2] ** 2) + cond(data[i] > 9, sum(gather(data, [i, i]) ** 2), 0.0);
    counts[i] += if i > 9 { 3 } else { 1 };
    counts[i + 1] += 1;
}
let first = gradients(total, [data])[0];
check::same("parts", run([first, gradients(sum(first), [data])]),
    [counts.map(|count, at| 2 * count * at), counts.map(|count| 2 * count)]);

// A long feed.
let inputs = [];
let by_name = #{};
let pairs = [];
for i in 0..20 {
    inputs.push(placeholder("int32", #{name: `p${i}`}));
    by_name[`p${i}`] = i;
    pairs.insert(0, [inputs[i], if i % 2 == 0 { constant(i) * 1 } else { i }]);
}
for feed in [by_name, pairs] { check::same("feeds", run(inputs, feed), arange(20)); }

print("chains: ok");
