// Applies the models of tests/data/onnx, and compares them with ONNX Runtime. Arguments pick some by name.

let folder = `${script_dir()}/../data/onnx`;
let values = load(`${folder}/values.safetensors`);
let names = ARGS;
if names.is_empty() {
    names = values.keys().map(|key| key.split("/")[0]).filter(|name| name != "gradients");
    names.dedup();
}

fn compare(label, actual, expected) {
    try {
        assert(actual.dtype == expected.dtype, `the dtype is ${actual.dtype}`);
        assert_close(actual, expected, #{rtol: 1e-4, atol: 1e-6});
    } catch (error) {
        throw `${label}: ${error}`;
    }
}

for name in names {
    let model = load_onnx(`${folder}/${name}.onnx`);
    let data = #{};
    let placeholders = #{};
    let feed = [];
    for input in model.inputs {
        let value = values[`${name}/${input}`];
        data[input] = value;
        placeholders[input] = placeholder(value.dtype);
        feed.push([placeholders[input], value]);
    }
    let of_data = model.apply(data);
    let of_placeholders = model.apply(placeholders);
    for output in model.outputs {
        let expected = values[`${name}/${output}`];
        compare(`${output} of ${name}`, of_data[output], expected);
        let fed = constant(run(of_placeholders[output], feed), expected.dtype);
        compare(`${output} of ${name}, fed`, fed, expected);
    }
}
print(`${names.len()} models`);
