//! `load_onnx`, on the tiny models that `tests/oracle/onnx_models.py` writes. `tests/oracle/onnx_nodes.py` tries each
//! operator, outside these tests.

use crate::sandbox::{NATIVE, Output, Sandbox, opencl_devices, project_file};

fn data(name: &str) -> String {
    project_file(&format!("tests/data/onnx/{name}"))
}

/// Runs code on its second line, with `m` loaded and `v` holding the oracle's values.
fn with_model(name: &str, options: &str, code: &str) -> Output {
    let [model, values] = [&format!("{name}.onnx"), "values.safetensors"].map(data);
    let start = format!(r#"let m = load_onnx("{model}", #{{{options}}}); let v = load("{values}");"#);
    Sandbox::on(NATIVE).run_capped(&["-e", &format!("{start}\n{code}")])
}

#[test]
fn models_match_onnx_runtime_on_data_and_on_placeholders() {
    let script = project_file("tests/scripts/onnx.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script]).text(), "17 models");
    for device in opencl_devices().take(1) {
        assert_eq!(Sandbox::on(device).run(&[&script, "halves"]).text(), "1 models");
    }
}

#[test]
fn shape_arithmetic_runs_no_plan() {
    let code = r#"
        let before = stats();
        print(m.apply(#{x: ones([3, 6, 4])}).scaled.shape);
        print(m.apply(#{x: placeholder("float32", [(), (), 4])}).split.shape);
        print(stats() == before);"#;
    assert_eq!(with_model("heads", "", code).text(), "[18, 2, 2]\n[(), 2, (), 2]\ntrue");
}

#[test]
fn gradients_reach_inputs_and_trainable_weights_through_a_scan() {
    let code = r#"
        let x = v["recurrence/x"];
        let loss = sum(m.apply(#{x: x}).last);
        let [of_w, of_x] = gradients(loss, [m.weights.w, x]);
        assert_close(of_w, v["gradients/w"], #{rtol: 1e-4});
        assert_close(of_x, v["gradients/x"], #{rtol: 1e-4});
        run(sgd(1.0).minimize(loss));
        assert_close(m.weights.w, [0.5, -1.5] - v["gradients/w"], #{rtol: 1e-4});"#;
    with_model("recurrence", "trainable: true", code).text();
    with_model("recurrence", r#"trainable: ["w"]"#, code).text();
    with_model("recurrence", r#"trainable: ["W"]"#, "")
        .fails_with(&["no float weight `W`", "did you mean `w`"]);
}

#[test]
fn wrong_inputs_are_named() {
    let cases: [(&str, &[&str]); 7] = [
        ("x: x", &["`picks` is missing"]),
        ("x: x, pick: [0]", &["no input `pick`", "did you mean `picks`"]),
        ("x: x[0], picks: [0]", &["`x` must have the shape [?, 3], not [3]"]),
        ("x: x.T, picks: [0]", &["`x` must have the shape [?, 3], not [3, 2]"]),
        (r#"x: cast(x, "float64"), picks: [0]"#, &["`x` must be float32, not float64"]),
        ("x: x, picks: [0.5]", &["`picks` must be int64, not float32"]),
        ("x: x, picks: constant([3])", &["the Gather node `lookup`: index 3 is out of range", ":2"]),
    ];
    for (inputs, words) in cases {
        let code = format!("let x = ones([2, 3]); print(m.apply(#{{{inputs}}}).picked);");
        with_model("halves", "", &code).fails_with(words);
    }
}

#[test]
fn bad_models_are_refused_by_their_cause() {
    let cases: [(&str, &[&str]); 8] = [
        ("operators", &["not supported: Elu with the attribute `beta`, Frobnicate, Twiddle, own.Custom"]),
        ("cycle", &["has a cycle"]),
        ("recursion", &["a function calls itself"]),
        ("nesting", &["nested more than 29 deep"]),
        ("doubling", &["with its functions inlined"]),
        ("size", &["the weight `w`", "takes 4000000000000 bytes of float32, but it holds 4"]),
        ("opset", &["its opset is 99"]),
        ("mode", &["the Gelu node `smooth`", "the `approximate` \"fast\" is not supported", ":2:"]),
    ];
    for (name, words) in cases {
        with_model(&format!("refused/{name}"), "", "m.apply(#{x: 1.0})").fails_with(words);
    }
}

#[test]
fn millions_of_empty_nodes_are_refused_before_they_take_memory() {
    let sandbox = Sandbox::on(NATIVE);
    // A graph of 2^23 bytes, in which each node takes two.
    sandbox.write("m.onnx", [&b"\x3a\x80\x80\x80\x04"[..], &b"\x0a\0".repeat(1 << 22)].concat());
    sandbox.eval(r#"load_onnx("m.onnx")"#).fails_with(&["more than 2097152 nodes"]);
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let sandbox = Sandbox::on(NATIVE);
    let whole = std::fs::read(data("old_opset.onnx")).unwrap();
    (0..whole.len()).for_each(|len| sandbox.write(&format!("{len}.onnx"), &whole[..len]));
    let code = format!(
        r#"for len in 0..{} {{
            try {{ load_onnx(`${{len}}.onnx`); print(len); }} catch (error) {{ assert("partly copied" in error, error); }}
        }}"#,
        whole.len()
    );
    assert_eq!(sandbox.eval(&code).text(), "");
}

/// Writes the model whose weight lies at this location.
fn write_external(sandbox: &Sandbox, path: &str, location: &str) {
    const ORIGINAL: &[u8] = b"./././w.bin";
    let mut model = std::fs::read(data("refused/external.onnx")).unwrap();
    let start = model.windows(ORIGINAL.len()).position(|window| window == ORIGINAL).unwrap();
    model[start..][..ORIGINAL.len()].copy_from_slice(location.as_bytes());
    sandbox.write(path, model);
}

#[cfg(unix)]
#[test]
fn external_data_is_read_only_from_the_folder_of_the_model() {
    let sandbox = Sandbox::on(NATIVE);
    let link = |target: &str, name: &str| std::os::unix::fs::symlink(target, sandbox.path(name)).unwrap();
    let open = |path: &str| sandbox.eval(&format!(r#"print(load_onnx("{path}").apply(#{{}}).y.to_a())"#));
    let weights = [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
    for path in ["model/sub/www.bin", "outside1", "blobs/b"] {
        sandbox.write(path, &weights);
    }
    sandbox.write("model/shorter.bin", &weights[..8]);
    link("../outside1", "model/symlink.bin");
    link("..", "model/up");
    let with_location = |location| {
        write_external(&sandbox, "model/m.onnx", location);
        open("model/m.onnx")
    };
    assert_eq!(with_location("sub/www.bin").text(), "[-2.0, -3.0]");
    for location in ["../outside1", "/no/such/w1", "symlink.bin", "up/outside1"] {
        with_location(location).fails_with(&[location, "outside the model's folder"]);
    }
    with_location("shorter.bin").fails_with(&["8 bytes from offset 4", "partly copied"]);

    // A snapshot in the Hugging Face cache.
    write_external(&sandbox, "blobs/a", "m.onnx_data");
    std::fs::create_dir(sandbox.path("snapshot")).unwrap();
    link("../blobs/a", "snapshot/m.onnx");
    link("../blobs/b", "snapshot/m.onnx_data");
    assert_eq!(open("snapshot/m.onnx").text(), "[-2.0, -3.0]");
}

/// The product of `x` and two matrices, with the names that PyTorch's exporter gives, and a bias.
fn exported_layers() -> Sandbox {
    let field = |number: u8, bytes: &[u8]| {
        let mut field = vec![number << 3 | 2];
        prost::encoding::encode_varint(bytes.len() as u64, &mut field);
        [field, bytes.to_vec()].concat()
    };
    let node = |texts: [&str; 5]| {
        let fields =
            [1, 1, 2, 3, 4].into_iter().zip(texts).map(|(number, text)| field(number, text.as_bytes()));
        field(1, &fields.collect::<Vec<_>>().concat())
    };
    // Float32, of the shape [1, 1].
    let weight = |name: &str| {
        field(
            5,
            &[vec![8, 1, 8, 1, 16, 1], field(8, name.as_bytes()), field(9, &2f32.to_le_bytes())].concat(),
        )
    };
    let port = |number, name: &[u8]| field(number, &[field(1, name), field(2, &field(1, &[8, 1]))].concat());
    let graph = [
        node(["x", "onnx::MatMul_1", "a", "/net/layer.1/MatMul", "MatMul"]),
        node(["a", "net.layer.1.bias", "b", "", "Add"]),
        node(["b", "onnx::MatMul_2", "y", "/net/layer.10/MatMul", "MatMul"]),
        ["onnx::MatMul_1", "net.layer.1.bias", "onnx::MatMul_2"].map(weight).concat(),
        port(11, b"x"),
        port(12, b"y"),
    ];
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("m.onnx", [vec![8, 9], field(7, &graph.concat()), field(8, &[16, 20])].concat());
    sandbox
}

#[test]
fn a_layer_is_trained_whole_and_under_the_files_names() {
    let sandbox = exported_layers();
    let trained = |names: &str| {
        sandbox.eval(&format!(
            r#"let first = load_onnx("m.onnx"); let m = load_onnx("m.onnx", #{{trainable: {names}}});
            trainable_variables().map(|v| v.name)"#
        ))
    };
    assert_eq!(trained(r#"["layer.1"]"#).text(), r#"["onnx::MatMul_1", "net.layer.1.bias"]"#);
    assert_eq!(trained(r#"["/net/layer.10", "bias"]"#).text(), r#"["net.layer.1.bias", "onnx::MatMul_2"]"#);
    trained(r#"["net", "lay"]"#).fails_with(&["`lay`", "no layer"]);
    trained(r#"[""]"#).fails_with(&["no layer"]);
}

#[test]
fn a_weight_can_be_frozen_or_assigned_but_not_replaced() {
    let sandbox = exported_layers();
    let start =
        r#"const m = load_onnx("m.onnx", #{trainable: true}); let n = m; let bias = "net.layer.1.bias";"#;
    let code = "n.weights[bias].trainable = false; run(m.weights[bias].assign([[5.0]]));
        [trainable_variables().len(), m.apply(#{x: [[1]]}).y.item()]";
    assert_eq!(sandbox.eval(&format!("{start} {code}")).text(), "[2, 14.0]");
    for change in ["n.weights[bias] = ones(1, 1)", "n.weights.extra = 1", "n.weights = #{}"] {
        sandbox.eval(&format!("{start} {change}")).fails_with(&["cannot be replaced", "assign"]);
    }
}
