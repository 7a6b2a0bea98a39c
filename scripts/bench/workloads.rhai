// Times one workload, for run.py: tensorsh workloads.rhai NAME FOLDER INPUT_COUNT
// It reads FOLDER/0.npy and so on, writes FOLDER/result.npy, and prints its figures as JSON.

fn dense(x, weights) {
    x @ weights + variable(zeros([weights.shape[1]]))
}

// The loss is what gets checked, once the step has run three times.
fn adam_step(logits, classes) {
    let loss = mean(sparse_softmax_cross_entropy(logits, classes));
    #{step: adam(0.001).minimize(loss), result: loss}
}

fn formula(result) {
    #{step: result, result: result}
}

fn workload(name, inputs) {
    let a = inputs[0];
    switch name {
        "chain" => formula(tanh(a * inputs[1] + inputs[2]) * sigmoid(a) + 0.5 * a),
        // With its axes kept, since a scalar result would make each run wait for the device.
        "sum" => formula(sum(a, #{keepdims: true})),
        "colsum" => formula(sum(a, 0)),
        "softmax" => formula(softmax(a)),
        "layernorm" => formula(layer_norm(a)),
        "transpose" => formula(transpose(a)),
        "matmul" => formula(a @ inputs[1]),
        "nbody" => {
            let r = a["None"] - a[":, None"];
            formula(sum(r * (sum(r * r, -1, #{keepdims: true}) + 0.01) ** -1.5, 1))
        }
        "mlp" => {
            for weights in inputs.extract(2, inputs.len() - 3) { a = relu(dense(a, variable(weights))); }
            adam_step(dense(a, variable(inputs[-1])), inputs[1])
        }
        _ => throw `unknown workload ${name}`,
    }
}

fn seconds_for(step, repeats) {
    let start = timestamp();
    for i in 0..repeats { run(step); }
    synchronize();
    start.elapsed / repeats
}

let folder = ARGS[1];
let inputs = [];
for i in 0..parse_int(ARGS[2]) { inputs.push(variable(load(`${folder}/${i}.npy`), #{trainable: false})); }
let work = workload(ARGS[0], inputs);

for i in 0..3 { run(work.step); }
save(`${folder}/result.npy`, work.result);

let repeats = to_int(0.2 / seconds_for(work.step, 20)) + 1;
let launches = stats().opencl_launches;
let times = [];
for i in 0..5 { times.push(seconds_for(work.step, repeats)); }
times.sort();
print(#{seconds: times[2], launches: (stats().opencl_launches - launches) / (5 * repeats)}.to_json());
