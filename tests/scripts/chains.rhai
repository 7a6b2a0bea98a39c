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

// Assignments that update a variable in turn, of which one is fetched.
let cells = variable(zeros([12]));
let writes = [cells];
for i in 0..12 {
    let write = || cells.assign(update_slice(cells, cells[0..1] + 1, [i]));
    writes.push(control_dependencies([writes[i]], write));
}
let third = run([writes[3], writes[12]])[0];
check::same("in turn", [third[0..4], sum(cells)], [1.0, 2.0, 2.0, 0.0, 23.0]);

// A concat that grows at both ends, of which one link is fetched and one is used twice.
let w = variable([[1.0], [2.0]]);
let t = w;
let row = [1.0];
let middle = ();
for i in 2..12 {
    t = if i % 3 == 0 { concat([w * i, t], 1) } else { concat([t, w * i], -1) };
    if i % 3 == 0 { row.insert(0, 1.0 * i); } else { row.push(1.0 * i); }
    if i == 4 { middle = t; }
    if i == 7 { t = concat([t, t], 1); row += row; }
}
let weighted = 0.0;
for (item, at) in row { weighted += item * at; }
check::same("concat", run([t, middle[0], gradients(sum(t * arange(row.len())), [w])]),
    [row, row.map(|item| 2 * item), [3.0, 1.0, 2.0, 4.0], weighted, weighted]);

// A concat whose next part comes from its ends.
let grown = w;
let items = [1.0];
for i in 0..20 {
    let next = grown[":, -1:"] + grown[":, :1"] * 0.5;
    let item = items[-1] + items[0] * 0.5;
    grown = if i % 4 == 0 { concat([next, grown], 1) } else { concat([grown, concat([next, w], 1)], 1) };
    items = if i % 4 == 0 { [item] + items } else { items + [item, 1.0] };
}
check::same("read back", grown, [items, items.map(|item| 2 * item)]);

// Rows that are written from earlier ones, and read through slices and gathers that overlap.
let start = variable([1.0, 1.0]);
let rows = zeros([24, 2]);
rows[0] = start;
for i in 1..24 { rows[i] = rows[i - 1] + start; }
check::same("rows", run([rows[23], gradients(sum(rows), [start])]), [24.0, 24.0, 300.0, 300.0]);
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
