// A script as it was written for release 0.1.0. It must pass in every later release, and may not be edited.

// The numbers, booleans and strings in a value, in order.
fn flat(value) {
    if type_of(value) == "Tensor" { value = value.to_a(); }
    if type_of(value) != "array" { return [value]; }
    let items = [];
    for item in value { items += flat(item); }
    items
}

fn same(label, got, want) {
    let got = flat(got);
    let want = flat(want);
    let agree = got.len() == want.len();
    for i in 0..min(got.len(), want.len()) {
        agree = agree && type_of(got[i]) == type_of(want[i]) && if type_of(want[i]) == "f64" {
            (got[i] - want[i]).abs() <= 1e-6 + 1e-4 * want[i].abs()
        } else {
            got[i] == want[i]
        };
    }
    if !agree { throw `${label}: got ${got}, want ${want}`; }
}

// Operators and indexing.
{
    let a = arange(6).reshape([2, 3]);
    same("arithmetic", (a + 1) * 2 - a % 2, [2, 3, 6, 7, 10, 11]);
    same("division", -a[0] / 2 + a[0] ** 2, [0.0, 0.5, 3.0]);
    same("matmul", a @ [1, 0, 1], [2, 8]);
    same("logic", ((a[1] > 3) & !(a[1] == 5)) | (a[1] <= 0) ^ (a[1] != a[1]), [false, true, false]);
    same("rows", [a[-1], a[0..1], a[[1, 0]][0]], [3, 4, 5, 0, 1, 2, 3, 4, 5]);
    same("quoted slice", [a["1:, ::2"], a["..., None"].shape], [3, 5, 2, 3, 1]);
    same("mask", a[a > 3], [4, 5]);
    a[":, 0"] = 9;
    a += 1;
    same("assignment", a, [10, 2, 3, 10, 5, 6]);
    let totals = [];
    for row in a { totals.push(sum(row).eval()); }
    same("loop", totals, [15, 21]);
    same("text", [`${constant([1.5, 2])}`, ARGS.len(), inf > 1e300], ["[1.5 2. ]", 0, true]);
}

// A line is fitted to y = 3x + 1, saved, and restored.
{
    let x = placeholder("float32", [-1], #{name: "x"});
    let slope = variable(0.0, #{name: "slope"});
    let bias = variable(0.0, #{name: "bias"});
    let loss = mean((slope * x + bias - (3 * x + 1)) ** 2);
    same("gradients", run(gradients(loss, [slope, bias]), #{x: [1, 2]}), [-18.0, -11.0]);
    let train = sgd(0.2).minimize(loss);
    for step in 0..200 { run(train, [[x, [-1, 0, 1]]]); }
    save_variables("line.safetensors");
    run(slope.assign(0));
    restore_variables("line.safetensors");
    same("training", [slope, bias], [3.0, 1.0]);
    let message = "";
    try { loss.eval(); } catch (error) { message = error; }
    same("errors are strings", message.contains("`x`"), true);
}

// Each format is saved and loaded.
for name in ["a.npy", "a.csv", "a.tsv", "a.csv.gz", "a.idx", "a.png"] {
    save(name, constant([[1, 2], [3, 4]], "uint8"));
    same(name, load(name).cast("int32"), [1, 2, 3, 4]);
}
for name in ["a.npz", "a.safetensors", "a.json"] {
    save(name, #{x: constant([1, 2])});
    same(name, load(name).x, [1, 2]);
}

// One call of each function.
same("constant", { constant([1, 2, 3, 4], #{shape: [2, 2]}) }, [[1, 2], [3, 4]]);
same("variable", { let v = variable(1.0); run(v.assign_add(2)); v }, 3.0);
same("placeholder", { let x = placeholder("float32", [-1], #{name: "x"}); sum(x).eval(#{x: [1, 2]}) }, 3.0);
same("zeros", { zeros([2]) }, [0.0, 0.0]);
same("ones", { ones([2], "int32") }, [1, 1]);
same("zeros_like", { zeros_like([4, 5]) }, [0, 0]);
same("ones_like", { ones_like([4.0, 5.0]) }, [1.0, 1.0]);
same("fill", { fill([2], 7) }, [7, 7]);
same("eye", { eye(2) }, [[1.0, 0.0], [0.0, 1.0]]);
same("arange", { arange(1, 7, 2) }, [1, 3, 5]);
same("linspace", { linspace(0, 1, 3) }, [0.0, 0.5, 1.0]);
same("cast", { cast([1.9, -1.9], "int32") }, [1, -1]);
same("detect_type", { detect_type([1, 2.5]) }, "float32");
same("cast_dtype", { cast_dtype([1.9, true], "int32") }, [1, 1]);
same("random_uniform", { all(random_uniform([9], #{min: 2, max: 3}) >= 2) }, true);
same("random_normal", { round(mean(random_normal([9999], #{mean: 5}))) }, 5.0);
same("truncated_normal", { all(abs(truncated_normal([999])) <= 2) }, true);
same("glorot_uniform", { all(abs(glorot_uniform([12, 12])) <= 0.5) }, true);
same("rand", { let r = rand([3]); r.to_a() == r.to_a() }, true);
same("randn", { round(std(randn([9999]))) }, 1.0);
same("permutation", { sort(permutation(3)) }, [0, 1, 2]);
same("set_random_seed", { set_random_seed(1); let a = rand([2]); set_random_seed(1); a == rand([2]) }, [true, true]);
same("name", { constant(1, #{name: "one"}).name }, "one");
same("given_name", { constant(1, #{name: "n"}); constant(2, #{name: "n"}).given_name }, "n");
same("dtype", { constant(1.5).dtype }, "float32");
same("shape", { zeros([2, 3]).shape }, [2, 3]);
same("rank", { zeros([2, 3]).rank }, 2);
same("size", { zeros([2, 3]).size }, 6);
same("is_const", { (constant(1) + 2).is_const }, true);
same("internal", { constant(1).internal }, false);
same("source", { constant(1).source.contains(":") }, true);
same("device", { constant(1).to_device("/cpu:0").device }, "ts:native:cpu");
same("value", { constant([1, 2]).value }, [1, 2]);
same("inputs", { (constant(1) + 2).inputs[1].internal }, true);
same("to_a", { eye(2).to_a()[0] }, [1.0, 0.0]);
same("to_f", { sum([1, 2]).to_f() }, 3.0);
same("to_i", { constant(2.9).to_i() }, 2);
same("to_h", { constant([5]).to_h().value }, [5]);
same("to_s", { constant(1, #{name: "s"}).to_s() }, "s");
same("to_math", { (variable(1.0, #{name: "w"}) * 3.0).to_math() }, "(w * 3.0)");
same("inspect", { constant([1, 2]).inspect().ends_with("-> raw: [1, 2]") }, true);
same("len", { zeros([4, 2]).len() }, 4);
same("first", { eye(2).first() }, [1.0, 0.0]);
same("collect", { eye(2).collect(|row| sum(row).eval()) }, [1.0, 1.0]);
same("breakpoint", { let seen = []; run((constant(2) * 3).breakpoint(|t, inputs, value| seen.push(value)) + 1); seen }, [6]);
same("name_scope", { name_scope("layer", || constant(1, #{name: "b"})).name }, "layer/b");
same("reset_counters", { reset_counters(); constant(1).name }, "Const");
same("eval", { (constant(2) * 3).eval() }, 6);
same("run", { let x = placeholder("int32"); run([x + 1, x * 2], [[x, 5]]) }, [6, 10]);
same("synchronize", { synchronize() }, ());
same("stats", { run(eye(7) + 7); stats().plans_built > 0 }, true);
same("session", { session(#{device: "/cpu:0"}).run(constant(1) + 1) }, 2);
same("run", { session().run(#{a: constant(1)}).a }, 1);
same("placement", { session(#{device: "/cpu:0"}).placement(negate([1], #{name: "minus"})).minus }, "ts:native:cpu");
same("history", { let s = session(#{log_intermediates: true}); s.run(constant(2) * 3 + 1); s.history().map(|node| node.value) }, [2, 6, 7]);
same("profile", { let s = session(#{profile: true}); s.run(exp(ones([9])) + 1); s.profile().map(|kernel| kernel.bytes) }, [36]);
same("close", { session().close() }, ());
same("negate", { negate([1, -2]) }, [-1, 2]);
same("abs", { abs([1, -2]) }, [1, 2]);
same("sign", { sign([-3.0, 0.0, 2.0]) }, [-1.0, 0.0, 1.0]);
same("square", { square([2, -3]) }, [4, 9]);
same("sqrt", { sqrt([4, 9]) }, [2.0, 3.0]);
same("rsqrt", { rsqrt([4]) }, [0.5]);
same("reciprocal", { reciprocal([4]) }, [0.25]);
same("exp", { exp([1]) }, [2.718282]);
same("expm1", { expm1([1e-10]) * 1e10 }, [1.0]);
same("log", { log([10]) }, [2.302585]);
same("log1p", { log1p([1e-10]) * 1e10 }, [1.0]);
same("log2", { log2([8]) }, [3.0]);
same("log10", { log10([100]) }, [2.0]);
same("sin", { sin([1]) }, [0.841471]);
same("cos", { cos([1]) }, [0.540302]);
same("tan", { tan([1]) }, [1.557408]);
same("asin", { asin([0.5]) }, [0.523599]);
same("acos", { acos([0.5]) }, [1.047198]);
same("atan", { atan([1]) }, [0.785398]);
same("sinh", { sinh([1]) }, [1.175201]);
same("cosh", { cosh([1]) }, [1.543081]);
same("tanh", { tanh([1]) }, [0.761594]);
same("erf", { erf([1]) }, [0.842701]);
same("erfc", { erfc([1]) }, [0.157299]);
same("floor", { floor([-1.5]) }, [-2.0]);
same("ceil", { ceil([-1.5]) }, [-1.0]);
same("round", { round([0.5, 1.5]) }, [0.0, 2.0]);
same("is_nan", { is_nan([1.0, nan]) }, [false, true]);
same("is_inf", { is_inf([1.0, -inf]) }, [false, true]);
same("is_finite", { is_finite([1.0, nan]) }, [true, false]);
same("logical_not", { logical_not([true, false]) }, [false, true]);
same("add", { add([1, 2], 10) }, [11, 12]);
same("sub", { sub([1, 2], 10) }, [-9, -8]);
same("mul", { mul([1, 2], 1.5) }, [1.5, 3.0]);
same("div", { div([7], 2) }, [3.5]);
same("floor_div", { floor_div(-7, 2) }, -4);
same("mod", { mod([-7], 2) }, [1]);
same("pow", { pow([2, 3], 4) }, [16, 81]);
same("atan2", { atan2([1], -1) }, [2.356194]);
same("maximum", { maximum([1, 5], 3) }, [3, 5]);
same("minimum", { minimum([1, 5], 3) }, [1, 3]);
same("squared_difference", { squared_difference([1, 5], 3) }, [4, 4]);
same("equal", { equal([1, 2], 2) }, [false, true]);
same("not_equal", { not_equal([1, 2], 2) }, [true, false]);
same("less", { less([1, 2], 2) }, [true, false]);
same("less_equal", { less_equal([2, 3], 2) }, [true, false]);
same("greater", { greater([2, 3], 2) }, [false, true]);
same("greater_equal", { greater_equal([1, 2], 2) }, [false, true]);
same("logical_and", { logical_and([true, false], true) }, [true, false]);
same("logical_or", { logical_or([true, false], false) }, [true, false]);
same("logical_xor", { logical_xor([true, false], true) }, [false, true]);
same("add_n", { add_n([[1, 2], [3, 4], [5, 6]]) }, [9, 12]);
same("clip", { clip([-5, 1, 5], 0, 2) }, [0, 1, 2]);
same("where", { where([true, false], [1, 2], 0) }, [1, 0]);
same("sum", { sum([[1, 2], [3, 4]], 0) }, [4, 6]);
same("mean", { mean([[1, 2], [3, 4]]) }, 2.5);
same("prod", { prod([2, 3, 4]) }, 24);
same("variance", { variance([1, 3]) }, 1.0);
same("std", { std([1, 5]) }, 2.0);
same("logsumexp", { logsumexp([1000, 1000]) }, 1000.693147);
same("any", { any([false, true]) }, true);
same("all", { all([false, true]) }, false);
same("reduce_max", { reduce_max([[1, 5], [7, 2]], 1) }, [5, 7]);
same("reduce_min", { reduce_min([[1, 5], [7, 2]], 1) }, [1, 2]);
same("max", { max(constant([1, 5])) }, 5);
same("min", { min(constant([1, 5]), [3, 3]) }, [1, 3]);
same("argmax", { argmax([[1, 5], [7, 2]], -1) }, [1, 0]);
same("argmin", { argmin([4, 1, 1]) }, 1);
same("cumsum", { cumsum([1, 2, 3], 0) }, [1, 3, 6]);
same("cumprod", { cumprod([1, 2, 3], 0) }, [1, 2, 6]);
same("sort", { sort(constant([3, 1, 2])) }, [1, 2, 3]);
same("argsort", { argsort([3, 1, 2]) }, [1, 2, 0]);
same("top_k", { top_k([1, 9, 5], 2) }, [[9, 5], [1, 2]]);
same("matmul", { matmul([[1, 2], [3, 4]], [1, 1]) }, [3, 7]);
same("einsum", { einsum("ij,j->i", [[[1, 2], [3, 4]], [1, 1]]) }, [3, 7]);
same("tril", { tril([[1, 2], [3, 4]]) }, [[1, 0], [3, 4]]);
same("triu", { triu([[1, 2], [3, 4]], 1) }, [[0, 2], [0, 0]]);
same("norm", { norm([3, 4]) }, 5.0);
same("l2_normalize", { l2_normalize([3, 4]) }, [0.6, 0.8]);
same("shape_of", { shape_of(zeros([2, 3])) }, [2, 3]);
same("reshape", { reshape([1, 2, 3, 4], [2, -1]) }, [[1, 2], [3, 4]]);
same("transpose", { transpose([[1, 2]]) }, [[1], [2]]);
same("expand_dims", { expand_dims([1, 2], 0) }, [[1, 2]]);
same("squeeze", { squeeze([[1, 2]]) }, [1, 2]);
same("flatten", { flatten([[1, 2], [3, 4]]) }, [1, 2, 3, 4]);
same("broadcast_to", { broadcast_to([1, 2], [2, 2]) }, [[1, 2], [1, 2]]);
same("tile", { tile([1, 2], [2]) }, [1, 2, 1, 2]);
same("flip", { flip([1, 2, 3], 0) }, [3, 2, 1]);
same("pad", { pad([1, 2], [[1, 2]]) }, [0, 1, 2, 0, 0]);
same("concat", { concat([[1], [2, 3]], 0) }, [1, 2, 3]);
same("stack", { stack([[1, 2], [3, 4]], 1) }, [[1, 3], [2, 4]]);
same("unstack", { unstack([[1, 2], [3, 4]], 1) }, [[1, 3], [2, 4]]);
same("split", { split(arange(4), [1, 3], 0)[1] }, [1, 2, 3]);
same("slice", { slice([5, 6, 7, 8], [1], [2]) }, [6, 7]);
same("update_slice", { update_slice([0, 0, 0], [7], [1]) }, [0, 7, 0]);
same("gather", { gather([5, 6, 7], [-1, 0]) }, [7, 5]);
same("take_along_axis", { take_along_axis([[1, 2], [3, 4]], [[1], [0]], 1) }, [[2], [3]]);
same("scatter_add", { scatter_add([0, 0, 0], [2, 2, 0], [1, 2, 4]) }, [4, 0, 3]);
same("one_hot", { one_hot([1, 0], 2) }, [[0.0, 1.0], [1.0, 0.0]]);
same("dynamic_partition", { dynamic_partition([5, 6, 7], [1, 0, 1], 2)[1] }, [5, 7]);
same("dynamic_stitch", { dynamic_stitch([[0, 2], [1]], [[5, 7], [6]]) }, [5, 6, 7]);
same("setdiff1d", { setdiff1d([4, 5, 6], [5]) }, [[4, 6], [0, 2]]);
same("invert_permutation", { invert_permutation([2, 0, 1]) }, [1, 2, 0]);
same("relu", { relu([-1.0, 2.0]) }, [0.0, 2.0]);
same("relu6", { relu6([-1.0, 9.0]) }, [0.0, 6.0]);
same("leaky_relu", { leaky_relu([-1.0, 2.0], 0.1) }, [-0.1, 2.0]);
same("sigmoid", { sigmoid([0]) }, [0.5]);
same("softplus", { softplus([0, 100]) }, [0.693147, 100.0]);
same("silu", { silu([1]) }, [0.731059]);
same("gelu", { gelu([1]) }, [0.841345]);
same("softmax", { softmax([1000, 1000]) }, [0.5, 0.5]);
same("log_softmax", { log_softmax([0, 200]) }, [-200.0, 0.0]);
same("bias_add", { bias_add([[1, 2]], [10, 20]) }, [[11, 22]]);
same("dropout", { dropout([1.0, 2.0], 0.5, #{training: false}) }, [1.0, 2.0]);
same("embedding_lookup", { embedding_lookup([[1, 2], [3, 4]], [1]) }, [[3, 4]]);
same("layer_norm", { layer_norm([10, 30]) }, [-1.0, 1.0]);
same("batch_norm", { batch_norm([30], 10, 100, 3, 1) }, [7.0]);
same("softmax_cross_entropy", { softmax_cross_entropy([0, 0], [1, 0]) }, 0.693147);
same("sparse_softmax_cross_entropy", { sparse_softmax_cross_entropy([[0, 0]], [1]) }, [0.693147]);
same("sigmoid_cross_entropy", { sigmoid_cross_entropy([0], [1]) }, [0.693147]);
same("conv2d", { conv2d(ones([1, 3, 3, 1]), ones([2, 2, 1, 1])).flatten() }, [4.0, 4.0, 4.0, 4.0]);
same("max_pool", { max_pool(arange(4.0).reshape([1, 2, 2, 1]), 2).flatten() }, [3.0]);
same("avg_pool", { avg_pool(arange(4.0).reshape([1, 2, 2, 1]), 2).flatten() }, [1.5]);
same("resize", { resize([[[[0.0], [4.0]]]], [1, 4]).flatten() }, [0.0, 1.0, 3.0, 4.0]);
same("assign", { let v = variable(1); run(v.assign(5)); v }, 5);
same("assign_add", { run(variable(1).assign_add(2)) }, 3);
same("assign_sub", { run(variable(1).assign_sub(2)) }, -1);
same("group", { let v = variable(1); run(group([v.assign_add(1)])); v }, 2);
same("identity", { identity([1, 2]) }, [1, 2]);
same("stop_gradient", { let v = variable(3.0); gradients(v * stop_gradient(v), [v]) }, [3.0]);
same("control_dependencies", { let v = variable(1); run(control_dependencies([v.assign(5)], || v + 1)) }, 6);
same("cond", { cond(constant(2) > 1, 10, 20) }, 10);
same("check_numerics", { check_numerics([1.0]) }, [1.0]);
same("assert_equal", { run(assert_equal([1, 1], 1)) }, ());
same("get_variable", { get_variable("bias", [2], #{initializer: 0.0}); get_variable("bias") }, [0.0, 0.0]);
same("variable_scope", { variable_scope("dense", || get_variable("w", [2, 2])).name }, "dense/w");
same("trainable_variables", { let v = variable(7); trainable_variables()[-1] }, 7);
same("global_variables", { let v = variable(7, #{trainable: false}); global_variables()[-1] }, 7);
same("global_variables_initializer", { let v = variable(1); run(v.assign(5)); run(global_variables_initializer()); v }, 1);
same("gradients", { let x = variable(3.0); gradients(x * x, [x]) }, [6.0]);
same("sgd", { let w = variable(1.0); run(sgd(0.1).minimize(w * w)); w }, 0.8);
same("momentum", { let w = variable(1.0); let step = momentum(0.1, 0.9).minimize(w); run(step); run(step); w }, 0.71);
same("adam", { let w = variable(1.0); run(adam(0.1).minimize(w * w)); w }, 0.9);
same("adagrad", { let w = variable(1.0); run(adagrad(0.1).minimize(w * w)); w }, 0.9);
same("adadelta", { let w = variable(1.0); run(adadelta(1.0).minimize(w * w)); w }, 0.996838);
same("rms_prop", { let w = variable(1.0); run(rms_prop(0.01).minimize(w * w)); w }, 0.9);
same("minimize", { let w = variable(1.0); let n = variable(0); run(sgd(0.1).minimize(w, #{global_step: n})); n }, 1);
same("compute_gradients", { let w = variable(3.0); sgd(0.1).compute_gradients(w * w)[0] }, [6.0, 3.0]);
same("apply_gradients", { let w = variable(1.0); run(sgd(0.1).apply_gradients([[2.0, w]])); w }, 0.8);
same("exponential_decay", { exponential_decay(1.0, 20, 10, 0.5) }, 0.25);
same("clip_by_global_norm", { clip_by_global_norm([[3.0], [4.0]], 1.0)[0] }, [[0.6], [0.8]]);
same("world_rank", { world_rank() }, 0);
same("world_size", { world_size() }, 1);
same("all_reduce", { all_reduce([1.0, 2.0], "mean") }, [1.0, 2.0]);
same("broadcast", { broadcast([1, 2], 0) }, [1, 2]);
same("distributed", { let w = variable(1.0); run(sgd(0.1).distributed().minimize(w * w)); w }, 0.8);
same("devices", { devices().some(|device| device.name == "ts:native:cpu") }, true);
same("query_device", { query_device("/cpu:0").evaluator }, "native");
same("with_device", { with_device("/cpu:0", || ones([2]) * 2).device }, "ts:native:cpu");
same("to_device", { ones([2]).to_device("/cpu:0") }, [1.0, 1.0]);
same("supported_ops", { "matmul" in supported_ops("opencl") }, true);
same("tuner", { type_of(tuner()) }, "Tuner");
same("tune_new_kernels", { tuner().set_tune_new_kernels(true); tuner().tune_new_kernels() }, true);
same("set_tune_new_kernels", { tuner().set_tune_new_kernels(false) }, ());
same("get_tuner_mode", { tuner().set_tuner_mode("normal"); tuner().get_tuner_mode() }, "normal");
same("set_tuner_mode", { tuner().set_tuner_mode("rapid") }, ());
same("lws_table", { type_of(tuner().lws_table()) }, "map");
same("add_lws_to_table", { tuner().add_lws_to_table("k", [64, 1, 1]); tuner().lws_table().k }, [64, 1, 1]);
same("import_lws_table", { tuner().import_lws_table(tuner().lws_table()) }, ());
same("save_to_file", { tuner().save_to_file("sizes.csv") }, ());
same("load_from_file", { tuner().save_to_file("sizes.csv"); tuner().load_from_file("sizes.csv") }, ());
same("register_op", { register_op("twice", #{kernel: "kernel void twice(global const float *x, global float *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"}) }, ());
same("call_op", { register_op("same", #{kernel: "kernel void same(global const float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }", fallback: |x| x}); call_op("same", [ones([1])]) }, [1.0]);
same("plot", { plot([[3, 2, 1], [4, 3, 3]], #{legend: ["train", "test"], file: "loss.svg"}) }, ());
same("hist", { hist(randn([1000]), #{bins: 20, file: "normal.svg"}) }, ());
same("imshow", { imshow(eye(4), #{file: "eye.png"}) }, ());
same("progress", { let total = 0; for i in progress(0..4, || #{total: total}) { total += i; } total }, 6);
same("assert", { assert(arange(3) < 3) }, ());
same("assert_close", { assert_close(sqrt([2]), [1.41421], #{rtol: 1e-4}) }, ());
same("load", { write_text("t.csv", "a,b\n1,2\n"); load("t.csv") }, [[1.0, 2.0]]);
same("save", { save("t.npy", eye(2)); load("t.npy")[0] }, [1.0, 0.0]);
same("file_exists", { write_text("t.txt", "hi"); file_exists("t.txt") }, true);
same("script_dir", { type_of(script_dir()) }, "string");
same("read_text", { write_text("t.txt", "hi"); read_text("t.txt") }, "hi");
same("write_text", { write_text("t.txt", "hi") }, ());
same("write", { write("") }, ());
same("eprint", { if false { eprint("slow"); } }, ());
same("char_category", { char_category('é') }, "Ll");
same("save_variables", { let w = variable([1, 2], #{name: "w"}); save_variables("w.safetensors"); load("w.safetensors").w }, [1, 2]);
same("restore_variables", { let w = variable(1); save_variables("w.safetensors"); run(w.assign(5)); restore_variables("w.safetensors"); w }, 1);
same("load_table", { write_text("t.csv", "name,age\nAda,36\n"); load_table("t.csv").name }, ["Ada"]);
same("table_columns", { write_text("t.csv", "name,age\nAda,36\n"); table_columns("t.csv") }, ["name", "age"]);
same("classes", { classes(["dog", "cat", "dog"]).numbers }, [1, 0, 1]);
print("passed");
