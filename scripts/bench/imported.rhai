// Times an ONNX model for imported.py: imported.rhai MODEL INPUTS RESULT. It saves the first output, and prints how
// long that took. Then it reads counts of runs, and prints the seconds for one run of each.
let start = timestamp();
let model = load_onnx(ARGS[0]);
let inputs = load(ARGS[1]);
// A result that follows from constants would be kept, and not computed again.
for name in inputs.keys() { inputs[name] = variable(inputs[name], #{trainable: false}); }
let y = model.apply(inputs)[model.outputs[0]];
save(ARGS[2], run(y));
print(start.elapsed);

loop {
    let line = read_line();
    if line == () { break; }
    let repeats = parse_int(line);
    let start = timestamp();
    for i in 0..repeats { run(y); }
    synchronize();
    print(start.elapsed / repeats);
}
