// A run that fails changes no variable, and nor do those queued after it.
import "check" as check;

// Runs the nodes one after another, and expects the failure by the end, whichever call raises it.
fn fails(label, runs, word) {
    check::fails(label, || { for nodes in runs { run(nodes); } synchronize(); }, word);
}

// A variable whose memory is on the device, and its own, so that an update in place can take it.
fn settled(value) {
    let v = variable(value);
    run(v.assign_add(0));
    v
}

let at = placeholder("int64", [-1], #{name: "at"});
let good = variable([1], #{trainable: false});
let bad = variable([7], #{trainable: false});

{
    let v = settled([1.0, 2.0, 3.0]);
    fails("a second scatter", [v.assign(scatter_add(scatter_add(v, good, [1.0]), bad, [1.0]))], "7");
    fails("a slice from a bad index", [v.assign(update_slice(v, constant([5.0, 6.0])[bad], [0]))], "7");
    let write = v.assign(update_slice(v, [9.0], [0]));
    fails("a check that is built later", [[write, constant([5.0])[bad]]], "7");
    fails("a check of the update's result", [check_numerics(log(write - 9))], "NaN or infinity");
    check::same("in place", v, [1.0, 2.0, 3.0]);
    run([write, constant([5.0, 6.0])[good]]);
    run(v.assign(scatter_add(v, good, [1.0])));
    check::same("and then runs that pass", v, [9.0, 3.0, 3.0]);
}

// With a loss of 2 w[i], Adam moves w[i] by the rate at each step.
{
    let w = settled([1.0, 2.0]);
    let steps = variable(0);
    let train = adam(0.25).minimize(sum(2 * w[at]), #{global_step: steps});
    check::fails("training", || {
        for index in [0, 0, 0, 5, 0, 1, 0] { run(train, #{at: [index]}); }
        synchronize();
    }, "5");
    check::same("the steps before the bad one count, and none after it", [w, steps], [0.25, 2.0, 3]);
    run(train, #{at: [0]});
    check::same("the optimizer's state is as it was", [w, steps], [0.0, 2.0, 4]);
}

// Every way that a later run can give a variable its new value.
{
    let failing = constant([1.0, 2.0])[bad];
    let vs = [];
    for i in 0..40 { vs.push(settled([3.0, 1.0])); }
    let small = variable(constant([3, 1], "uint8"));
    let on_host = with_device("/cpu:0", || settled([3.0, 1.0]));
    let wide = settled(ones([64, 64], "bfloat16"));
    let outer = variable(ones([2, 2]));
    let doubled = vs[1] * 2;
    let later = [
        vs.map(|v| v.assign_add(1)),
        vs.map(|v| v.assign(outer[0] * 5)),
        vs[0].assign_sub(sum(outer, 0)),
        vs[0].assign_sub(vs[1] @ outer),
        wide.assign(transpose(wide) + wide @ wide),
        vs[0].assign([7.0, 8.0]),
        vs[0].assign(doubled.eval()),
        [vs[0].assign(doubled), vs[1].assign(doubled)],
        vs[0].assign(sort(vs[0])),
        vs[0].assign(update_slice(vs[0], [9.0], [1])),
        vs[0].assign(scatter_add(vs[0], good, [1.0])),
        small.assign_add(1),
        on_host.assign_add(1),
        with_device("/cpu:0", || on_host.assign(update_slice(on_host, [9.0], [1]))),
    ];
    for (nodes, position) in later {
        fails(`queued ${position}`, [failing, nodes], "7");
        fails(`together ${position}`, [[nodes, failing]], "7");
        for v in vs + [on_host] { check::same(`after ${position}`, v, [3.0, 1.0]); }
        check::same(`after ${position}`, [small, all(wide == 1)], [3, 1, true]);
    }
}

// Memory runs out after the update.
{
    let v = settled([1.0, 2.0]);
    let write = v.assign(update_slice(v, [9.0], [0]));
    fails("memory", [[write, write[0] + arange(1 << 38)]], "bytes");
    check::same("out of memory", v, [1.0, 2.0]);
}
