// Runs one model, as __main__.py does in PyTorch: main.rhai MODEL DTYPE STEPS REPEATS SIZE…
// It prints JSON with a sample of the results of each of the first STEPS steps. It then times three rounds of
// REPEATS steps, unless that is 0.
import "inputs" as inputs;
import "language" as language;
import "resnet" as resnet;

const SAMPLE_SIZE = 61;
const WARM_UP_STEPS = 70;
const WARM_UP_SECONDS = 4;

fn heat(dtype, shape) {
    let u = inputs::data(shape, dtype, 0);
    let inside = (u[":-2, 1:-1"] + u["2:, 1:-1"] + u["1:-1, :-2"] + u["1:-1, 2:"]) * 0.25;
    #{results: [assign(u, update_slice(u, inside, [1, 1]))]}
}

fn scatter(dtype, sizes) {
    let [count, bins] = sizes;
    #{results: [scatter_add(zeros([bins], dtype), inputs::labels([count], bins, 0), inputs::data([count], dtype, 1))]}
}

// A model has the `results` that are checked, and perhaps an `update` and a `feed`.
fn model(name, dtype, sizes) {
    switch name {
        "gpt" => language::gpt(dtype, sizes),
        "resnet-train" => resnet::training(dtype, sizes),
        "resnet" => resnet::inference(dtype, sizes),
        "attention" => language::causal_attention(dtype, sizes),
        "attention-grad" => language::causal_attention_gradients(dtype, sizes),
        "llama" => language::llama(dtype, sizes),
        "lstm" => language::lstm(dtype, sizes, true),
        "lstm-scan" => language::lstm(dtype, sizes, false),
        "heat" => heat(dtype, sizes),
        "sort" => #{results: [sort(inputs::data(sizes, dtype, 0))]},
        "scatter" => scatter(dtype, sizes),
        _ => throw `there is no model ${name}`,
    }
}

fn sample(result) {
    if type_of(result) == "f64" { return [result]; }
    let stride = floor_div(result.size, global::SAMPLE_SIZE) + 1;
    flatten(result)[`::${stride}`].cast("float32").to_a()
}

// On the host it is the whole process's, where the system tells that.
fn peak_bytes() {
    if stats().peak_device_bytes > 0 { return stats().peak_device_bytes; }
    try { return parse_int(read_text("/proc/self/status").split("VmHWM:")[1].split()[0]) * 1024; } catch { return 0; }
}

fn time(step, repeats) {
    let start = timestamp();
    for i in 0..global::WARM_UP_STEPS {
        step.call();
        if start.elapsed > global::WARM_UP_SECONDS { break; }
    }
    let launches = stats().opencl_launches;
    let times = [];
    for round in 0..3 {
        synchronize();
        let start = timestamp();
        for i in 0..repeats { step.call(); }
        synchronize();
        times.push(start.elapsed / repeats);
    }
    times.sort();
    #{seconds: times[1], launches: (stats().opencl_launches - launches) / (3.0 * repeats)}
}

let numbers = ARGS.extract(2).map(|word| parse_int(word));
let [steps, repeats] = numbers.extract(0, 2);
let made = model(ARGS[0], ARGS[1], numbers.extract(2));
let fetches = made.results + if "update" in made { [made.update] } else { [] };
let feed = made.feed ?? #{};

let figures = #{samples: []};
for at in 0..steps {
    let start = timestamp();
    let results = run(fetches, feed).extract(0, made.results.len());
    synchronize();
    if at == 0 { figures.first_seconds = start.elapsed; }
    figures.samples.push(results.reduce(|all, result| all + sample(result), []));
}
// Fetching a loss would wait for the device.
if repeats > 0 { figures += time(|| run(made.update ?? made.results, feed), repeats); }
figures.peak_bytes = peak_bytes();
print(figures.to_json());
