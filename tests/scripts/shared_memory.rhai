// Tensors that are large enough to lie in the host's memory, where the device shares that.
import "check" as check;

let n = 1 << 18;
fn on_host(t) { with_device("/cpu:0", || t * 1).eval() }
fn ends(t) { with_device("/cpu:0", || stack([t[0], t[-1]])).eval() }

// A result that the host has read keeps its values while its size is used again.
{
    let x = on_host(fill([n + 3], 1.0));
    let kept = [];
    for i in 0..4 {
        let y = (x + i).eval();
        ends(y);
        if i % 2 == 0 { kept.push(y); }
    }
    let shorter = (x[":-2"] * 7).eval();
    check::same("kept results", kept.map(|y| ends(y)), [[1.0, 1.0], [3.0, 3.0]]);
    check::same("a shorter one", ends(shorter), [7.0, 7.0]);
}

// Queued kernels read host memory that the script has let go of, and that the host would fill again.
{
    let total = variable(zeros([n]));
    for i in 1..=20 { run(total.assign_add(with_device("/cpu:0", || fill([n], 1.0) * i).eval())); }
    check::same("inputs that were dropped", ends(total), [210.0, 210.0]);
}

// An update in place on either side leaves what the other has taken.
{
    let v = variable(zeros([n]));
    run(v.assign_add(1));
    let seen = v.to_device("/cpu:0").eval();
    for i in 2..4 {
        run(v.assign(update_slice(v, [i * 1.0], [0])));
        check::same("the update on the device", ends(v), [i * 1.0, 1.0]);
    }
    check::same("the host's earlier view", ends(seen), [1.0, 1.0]);

    let u = with_device("/cpu:0", || variable(zeros([n])));
    run(u.assign_add(1));
    let doubled = (u * 2).eval();
    run(with_device("/cpu:0", || u.assign(update_slice(u, [9.0], [0]))));
    check::same("the update on the host", [ends(doubled), ends((u * 2).eval())], [[2.0, 2.0], [18.0, 2.0]]);
}

// A failed check takes back an assignment, whose old value is the host's own memory.
{
    let v = variable(on_host(fill([n], 5.0)));
    let bad = variable([7]);
    check::fails("a late check", || { run([v.assign_add(1), constant([1.0])[bad]]); ends(v); }, "7");
    check::same("the variable", ends(v), [5.0, 5.0]);
}
