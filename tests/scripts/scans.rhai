// `scan` gives what the same loop gives when a script unrolls it: values, two orders of gradients, and under `vmap`.
// The arguments are the count of rounds, and any names of bodies. On the host, a long loop of small tensors is interpreted.
import "check" as check;

fn noise(shape, seed) { randn(shape, #{seed: seed}).eval() * 0.4 }

fn unrolled(body, init, xs, reverse) {
    let rows = unstack(xs, 0);
    if reverse { rows.reverse(); }
    let state = init;
    let ys = [];
    for x in rows {
        let [next, y] = body.call(state, x);
        state = next;
        ys.push(y);
    }
    if reverse { ys.reverse(); }
    [state, stack(ys, 0)]
}

fn scanned(body, init, xs, reverse) { scan(body, init, xs, #{reverse: reverse}) }

// A state and a row have 3 elements, and `w` is 3 x 3.
fn bodies(w) {
    #{
        recurrent: |h, x| { let next = tanh(h @ w + x); [next, next] },
        transposed: |h, x| [sin(w @ h) + w.T @ x, sum(h * x)],
        oscillator: |h, x| [h + 0.1 * stack([h[1], -w[0][0] * sin(h[0]), x[2] - h[2]]), h[0]],
        normalised: |h, x| [softmax(h * w[1] + x), layer_norm(h + x)],
        passed_on: |h, x| [x, h * w[0]],
        constant_state: |h, x| [w[2], h * x],
        looked_up: |h, x| [tanh(h + w[argmax(x)]), h[argmin(x)]],
        branching: |h, x| [cond(x[0] > 0, || sin(h) * w[0], || h * 0.5 + x), cond(x[1] > 0, h, x)],
        costly_branch: |h, x| [cond(x[0] > 0, || tanh(h @ w), || h * 0.5 + x), h],
        masked: |h, x| [h * 0.5 + sum(tanh(x[x > 0] * w[0][0])), h],
        nested: |h, x| [scan(|inner, row| [tanh(inner * row + x), ()], h, w)[0], h],
        counted: |h, x| [while_loop(|s| s[0] < 2 + (x[0] > 0), |s| [s[0] + 1, sin(s[1] * w[0] + x)], [0, h])[1], h],
        recomputed: |h, x| [recompute(|| tanh(tanh(h @ w) @ w + x)), h],
        updated: |h, x| [update_slice(h, sin(x[:1] * h[2:] * w[0][0]), [argmax(x)]), h],
        ordered: |h, x| [sort(cumsum(h * 0.3 + x) * w[0]), h],
    }
}

fn results(run_loop, name, w, init, xs, reverse) {
    let [last, ys] = run_loop.call(bodies(w)[name], init, xs, reverse);
    let loss = sum(sin(last)) + mean(square(ys));
    let first = gradients(loss, [w, init, xs]);
    let second = gradients(sum(sin(first[0])) + sum(square(first[1])), [w, init, xs]);
    [last, ys] + first + second
}

fn close(label, got, want) {
    let values = run(got + want);
    for at in 0..want.len() {
        let [own, expected] = [values[at], values[want.len() + at]].map(|value| constant(value));
        check::same(`${label}, result ${at}: shape`, own.shape, expected.shape);
        let error = max(abs(own - expected)).to_f();
        if !(error <= 2e-4 * (0.01 + max(abs(expected)).to_f())) { throw `${label}, result ${at}: got ${own}, want ${expected}`; }
    }
}

let w = variable(noise([3, 3], 1));
let init = variable(noise([3], 2));
let names = if ARGS.len() > 1 { ARGS.extract(1) } else { bodies(w).keys() };
let count = parse_int(ARGS[0]);
let xs = variable(noise([count, 3], 3));
for (name, at) in names {
    let reverse = (at + count) % 2 == 1;
    let by = |run_loop, init, xs| results(run_loop, name, w, init, xs, reverse);
    close(name, by.call(Fn("scanned"), init, xs), by.call(Fn("unrolled"), init, xs));
    if name == "masked" { continue; }

    let examples = [[init, xs], [-init, xs[::-1] + 0.1]];
    let [one, other] = examples.map(|example| by.call(Fn("scanned"), example[0], example[1]));
    let batches = [0, 1].map(|part| stack(examples.map(|example| example[part]), 0));
    let batched = vmap(|init, xs| by.call(Fn("scanned"), init, xs), batches);
    close(`vmap of ${name}`, batched, one.map(|first, at| stack([first, other[at]], 0)));
}
print("done");
