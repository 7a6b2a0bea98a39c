// What `cond` and `recompute` cost a training step: control_flow.rhai cond|recompute BATCH WIDTH LAYERS [FORM].
// Each form is set against the plain step. On the host, memory is the process's peak, so run one form at a time.

fn peak_megabytes() {
    let bytes = stats().peak_device_bytes;
    if bytes == 0 { bytes = parse_int(read_text("/proc/self/status").split("VmHWM:")[1].split()[0]) * 1024; }
    bytes / 1e6
}

fn milliseconds(step) {
    let repeats = 0;
    let start = timestamp();
    while start.elapsed < 1.5 || repeats < 3 { run(step); synchronize(); repeats += 1; }
    repeats = max(2, floor_div(repeats, 10));
    let times = [];
    for round in 0..7 {
        let start = timestamp();
        for i in 0..repeats { run(step); }
        synchronize();
        times.push(1e3 * start.elapsed / repeats);
    }
    times.sort();
    times[3]
}

fn block(x, weights) { x + gelu(layer_norm(x) @ weights[0]) @ weights[1] }

// `each` applies a block, given as a closure, and `finish` makes the step from the loss.
fn step(sizes, each, finish) {
    let [batch, width, layers] = sizes;
    let x = variable(randn([batch, width]), #{trainable: false});
    for layer in 0..layers {
        let weights = [[width, 4 * width], [4 * width, width]].map(|shape| variable(0.02 * randn(shape)));
        let input = x;
        x = each.call(|| block(input, weights));
    }
    finish.call(mean(square(x)))
}

fn counter() { variable(0, #{trainable: false}).assign_add(1) }

let plainly = |block| block.call();
let train = |loss| adam(1e-4).minimize(loss);
let forms = #{
    cond: #{
        plain: [plainly, train],
        // Branches this cheap become a select.
        rate: [plainly, |loss| adam(cond(counter() < 100, 1e-5, 1e-4)).minimize(loss)],
        loss: [plainly, |loss| train.call(cond(loss > 1, || sqrt(loss), || loss))],
        // These make the host wait for the predicate.
        update: [plainly, |loss| cond(is_finite(loss), || train.call(loss), || group([]))],
        layer: [|block| { let y = block.call(); cond(mean(y) < 100, y, || y @ eye(y.shape[1])) }, train],
    },
    recompute: #{plain: [plainly, train], recomputed: [|block| recompute(block), train]},
}[ARGS[0]];

let sizes = ARGS.extract(1, 3).map(|word| parse_int(word));
for name in if ARGS.len() > 4 { ARGS.extract(4) } else { forms.keys() } {
    let [each, finish] = forms[name];
    print(`${name}: ${milliseconds(step(sizes, each, finish)):.3f} ms, ${peak_megabytes():.0f} MB`);
}
