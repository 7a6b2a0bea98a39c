// Loops that write a tensor row by row, in place. Passes on every device.
import "check" as check;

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

// Rows that are written from earlier ones.
let start = variable([1.0, 1.0]);
let rows = zeros([24, 2]);
rows[0] = start;
for i in 1..24 { rows[i] = rows[i - 1] + start; }
check::same("rows", run([rows[23], gradients(sum(rows), [start])]), [24.0, 24.0, 300.0, 300.0]);

print("rows: ok");
