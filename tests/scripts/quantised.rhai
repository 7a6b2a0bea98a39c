// A quantised tensor acts as the float32 one that the gguf package makes of it. The first argument is the fixtures'
// folder. With a second, it tries each formula on each block type.
import "check" as check;

let file = load(`${ARGS[0]}/blocks.gguf`);
let unpacked = load(`${ARGS[0]}/blocks.npz`);
let block_types = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k"];
set_random_seed(0);

// The cases of one run, so that a device builds their kernels together. Each is a label, a result and the right one.
fn compare(cases, is_exact) {
    let results = session().run(cases.map(|each| each[1]));
    for (each, i) in cases {
        let [label, _, want] = each;
        let got = results[i];
        let is_right = with_device("/cpu:0", || {
            if is_exact { return all(bitcast(got, "int32") == bitcast(want, "int32")).item(); }
            (max(abs(got - want)) <= 1e-5 * max(abs(want))).item()
        });
        if got.shape != want.shape || got.dtype != "float32" || !is_right { throw `${label}: got ${got}, want ${want}`; }
    }
}

// On the host and in float64.
fn reference(formula, w) {
    with_device("/cpu:0", || formula.call(w.cast("float64")).cast("float32").eval())
}

let x = randn([40, 512]).eval();
let ids = constant([[2, 0], [2, 1]]);
let moves = #{
    whole: |w| w,
    transposed: |w| w.T,
    sliced: |w| w[::-1, 5:300:7],
    element: |w| w[1, 77:78],
    rows: |w| w[ids],
    columns: |w| gather(w, ids * 100, 1),
    reshaped: |w| w.reshape([12, 128]).T.reshape([-1]),
};
// As [rows, 256], a matrix of any type has more rows than there are vectors.
let products = #{
    vector: |w| w @ x[0],
    row: |w| x[:1] @ w.T,
    few_rows: |w| x[:3, :256] @ w.reshape([6, 256]).T,
    many_rows: |w| x @ w.T,
    part_of_a_block: |w| x[:9, :300] @ w[1:, :300].T,
    unaligned: |w| x[0, :256] @ w[:, 3:259].T,
    batched: |w| x[:3, None, :256] @ w.reshape([3, 2, 256]).mT,
    untransposed: |w| x[:, :3] @ w,
    fused: |w| silu(w @ (x[0] * x[1])) * (w @ x[2]) + x[3, :3],
    sums: |w| sum(w * w, 1) + reduce_max(w, 1),
    gradient: |w| { let v = variable(x[:2], w.dtype); gradients(square(v @ w.T), [v])[0] },
};
let is_thorough = ARGS.len() > 1;
let exact = [];
let close = [];
for name in block_types {
    // A device's compiler is slow, and only the kernels that unpack differ from type to type.
    let is_tried = |label| is_thorough || label in ["whole", "row"] || (name == "q4_k" && label in ["rows", "many_rows"]);
    for label in moves.keys().filter(is_tried) {
        exact.push([`${name}, ${label}`, moves[label].call(file[name]), reference(moves[label], unpacked[name])]);
    }
    for label in products.keys().filter(is_tried) {
        close.push([`${name}, ${label}`, products[label].call(file[name]), reference(products[label], unpacked[name])]);
    }
}
for name in ["q8_0", "q4_0"] {
    exact.push([`quantize to ${name}`, quantize(unpacked.source, name), unpacked[`rounded_${name}`]]);
}
let two_types = |w, v| (w @ x[0]) * (v @ x[1]);
let both = reference(|w| two_types.call(w, unpacked.q6_k), unpacked.q4_0);
if is_thorough { close.push(["two types", two_types.call(file.q4_0, file.q6_k), both]); }

// Large enough for threads, for panels, and for several rows in a work-item.
let large = quantize(randn([1003, 288]), "q4_0");
for rows in if is_thorough { [1, 3, 7, 40] } else { [3] } {
    let product = |w| x[:rows, :288] @ w.T;
    close.push([`${rows} rows`, product.call(large), reference(product, large.eval())]);
}
compare(exact, true);
compare(close, false);

check::fails("a short axis", || quantize(ones([4, 33]), "q8_0"), "multiple of 32");
check::fails("a scalar", || quantize(1.0, "q8_0"), "multiple of 32");
check::fails("another type", || quantize(ones([32]), "q4_k"), `"q8_0" or "q4_0"`);
check::fails("NaN", || quantize(concat([ones([31]), [nan]]), "q4_0"), "cannot hold the value NaN");
check::fails("too large", || quantize(ones([32]) * 1e9, "q8_0"), "cannot hold the value");
check::same("empty", quantize(zeros([0, 32]), "q8_0").shape, [0, 32]);
