// Builds seeded random graphs, and checks that the session's device, fusing as usual, agrees with the host
// running each op apart. Arguments: the first seed, and the number of graphs.

fn below(count) {
    this = (this * 1103515245 + 12345) % 2147483648;
    (this >> 8) % count
}

fn pick(items) { items[this.below(items.len())] }

fn fresh(shape) {
    variable(randn(shape, #{seed: this.below(1000), dtype: "float64"}))
}

// Another tensor that broadcasts against `a`: an earlier one where one fits.
fn partner(a, pool) {
    for attempt in 0..3 {
        let b = this.pick(pool);
        if b.rank <= a.rank && (0..b.rank).to_array().all(|i| [1, a.shape[-1 - i]].contains(b.shape[-1 - i])) { return b; }
    }
    let shape = [];
    for extent in a.shape { shape.push(if this.below(3) == 0 { 1 } else { extent }); }
    this.fresh(shape)
}

fn to_array() { let items = []; for item in this { items.push(item); } items }

fn grow(pool) {
    let a = if this.below(2) == 0 { pool[-1] } else { this.pick(pool) };
    if a.rank == 0 { return a * this.pick(pool); }
    let axis = this.below(a.rank);
    let extent = a.shape[axis];
    let is_small = a.size < 20000;
    let keep = #{axis: axis, keepdims: this.below(3) > 0};
    switch this.below(22) {
        0 => tanh(a),
        1 => sigmoid(a) * 3 - 1,
        2 | 3 => a + this.partner(a, pool),
        4 | 5 => sin(a * this.partner(a, pool)),
        6 => where(this.fresh(a.shape) > 0, a, this.partner(a, pool)),
        7 | 8 => mean(a, keep),
        9 => logsumexp(a, keep),
        10 => a - reduce_max(a + this.fresh(a.shape), #{axis: axis, keepdims: true}),
        11 => softmax(a, axis),
        12 => mean(a * a),
        13 => transpose(a, permutation(a.rank, #{seed: this.below(99)}).to_a()),
        14 => reshape(a, this.pick([[-1], [extent, -1], [-1, 1, extent]])),
        15 => a[this.pick(["1:", "::-1", "..., ::2", "-1", "..., :-1"])].or_else(a),
        16 if is_small => concat([a, cos(a)], axis),
        17 if is_small => expand_dims(a, axis) * this.fresh([this.pick([2, 3])]).reshape([-1] + a.shape.extract(axis).map(|n| 1)),
        18 => gather(a, [extent - 1, 0, this.below(extent), 0], axis),
        19 if a.shape[-1] < 400 && is_small => tanh(a @ this.fresh([a.shape[-1], this.pick([1, 4, 7])])),
        20 => cumsum(a, axis) / extent,
        _ => a * 0.5 + 0.25,
    }
}

fn or_else(other) { if this.size > 0 { this } else { other } }

let reference = session(#{evaluators: ["native"], fuse: false});
let first = parse_int(ARGS[0]);
let graphs = [];
for seed in first..first + parse_int(ARGS[1]) {
    let random = seed * 7919 + 1;
    let shape = random.pick([[5], [3, 4], [2, 3, 5], [4, 1, 8], [37, 20], [3, 260], [2, 1100], [1030, 3], [700, 96], [2, 33000]]);
    let x = random.fresh(shape);
    let pool = [x];
    for step in 0..4 + random.below(9) { pool.push(random.grow(pool)); }
    let outputs = [pool[-1], random.pick(pool)] + gradients(sin(pool[-1]), [x]);
    graphs.push(#{seed: seed, outputs: outputs.map(|t| t.flatten())});
}

// A few to a run, since a run is one compilation.
for start in range(0, graphs.len(), 5) {
    let batch = graphs.extract(start, 5);
    let expected = reference.run(batch);
    for (graph, i) in run(batch) {
        for (output, j) in graph.outputs {
            try {
                assert_close(output, expected[i].outputs[j], #{rtol: 1e-8, atol: 1e-9});
            } catch (error) {
                throw `seed ${graph.seed}, ${batch[i].outputs[j].to_math(true, 6)}: ${error}`;
            }
        }
    }
}
print(`${graphs.len()} graphs agree`);
