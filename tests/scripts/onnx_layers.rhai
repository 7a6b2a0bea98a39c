// Compares the models of oracle/onnx_layers.py with ONNX Runtime's results: onnx_layers.rhai FOLDER NAME…
for name in ARGS.extract(1) {
    let model = load_onnx(`${ARGS[0]}/${name}.onnx`);
    let data = load(`${ARGS[0]}/${name}.npz`);
    // The second time, it has its weights rearranged already.
    for round in 0..2 {
        let outputs = model.apply(data.filter(|key, value| key in model.inputs));
        for output in model.outputs {
            let [got, want] = [outputs[output], data[output]];
            let is_alike = got.shape == want.shape && got.dtype == want.dtype;
            let tolerance = if want.dtype == "float32" { 2e-5 } else { 0 };
            if !is_alike || !allclose(got, want, #{rtol: tolerance, atol: tolerance}).to_a() {
                throw `${name}, ${output}: got ${got}, want ${want}`;
            }
        }
    }
    print(`${name}: ${model.outputs.len()}`);
}
