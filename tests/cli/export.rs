//! `save_onnx`. `tests/oracle/exported.py` compares every function with ONNX Runtime; these need no Python.

use crate::sandbox::{NATIVE, Sandbox, project_file};

const INPUT: &str = r#"let x = placeholder("float32", [-1, 3], #{name: "x"});"#;

fn count_in(sandbox: &Sandbox, file: &str, text: &str) -> usize {
    let bytes = std::fs::read(sandbox.path(file)).unwrap();
    bytes.windows(text.len()).filter(|window| *window == text.as_bytes()).count()
}

/// Field 4 of a node is its operator.
fn count_operator(sandbox: &Sandbox, name: &str) -> usize {
    count_in(sandbox, "m.onnx", &format!("\x22{}{name}", char::from(name.len() as u8)))
}

#[test]
fn saved_graphs_load_back_to_the_same_values() {
    let output = Sandbox::on(NATIVE).run(&[&project_file("tests/scripts/round_trip.rhai")]);
    assert!(output.text().ends_with("graphs agree"));
}

#[test]
fn a_network_has_transposes_only_at_its_ends() {
    let sandbox = Sandbox::on(NATIVE);
    let code = r#"let y = placeholder("float32", [-1, 8, 8, 2]);
        for layer in 0..3 { y = max_pool(relu(conv2d(y, variable(randn(3, 3, 2, 2)), #{padding: "SAME"}) + randn(2)) + y, 2); }
        save_onnx("m.onnx", #{y: softmax(y)})"#;
    sandbox.eval(code).text();
    let counts = ["Conv", "MaxPool", "Softmax", "Transpose"].map(|name| count_operator(&sandbox, name));
    assert_eq!(counts, [3, 3, 1, 2]);
}

#[test]
fn history_masks_and_tied_weights_take_no_needless_room() {
    let sandbox = Sandbox::on(NATIVE);
    let code = r#"let w = variable(randn(100, 100), #{name: "w"});
        let settled = randn(100);
        for round in 0..500 { settled = tanh(settled + randn(100)); }
        let x = placeholder("float32", [100, 100]);
        save_onnx("m.onnx", #{y: (x @ w + settled) @ w.T * tril(ones([100, 100])) + zeros([50, 100, 100])});
        load_onnx("m.onnx").weights.w.shape"#;
    assert_eq!(sandbox.eval(code).text(), "[100, 100]");
    let len = sandbox.path("m.onnx").metadata().unwrap().len();
    assert!((40_400..43_000).contains(&len), "{len}");
}

#[test]
fn a_chain_of_decisions_grows_in_proportion_and_nests_within_protobufs_limit() {
    let sandbox = Sandbox::on(NATIVE);
    let code = r#"let x = placeholder("float32", [], #{name: "x"});
        let y = x;
        for step in 0..60 { y = cond(x > step, y + 1, y * 1); }
        let z = x * 0;
        for step in 0..60 { z = cond(x > step, z + 1, x * 0); }
        save_onnx("m.onnx", #{y: y, z: z});
        let results = load_onnx("m.onnx").apply(#{x: 70});
        [results.y.to_f(), results.z.to_f()]"#;
    assert_eq!(sandbox.eval(code).text(), "[130.0, 60.0]");
    assert_eq!(count_operator(&sandbox, "If"), 120);
}

#[test]
fn names_are_kept_as_they_are_and_weights_can_lie_in_a_second_file() {
    let sandbox = Sandbox::on(NATIVE);
    let code = r#"let name = "é \"a\"/b:0\n";
        let x = placeholder("float32", [300], #{name: name});
        let w = variable(arange(300) * 1.0, #{name: "out"});
        save_onnx("m.onnx", #{out: sum(x * w), Mul_3: x, constant_2: 7}, #{external_data: true});
        let model = load_onnx("m.onnx");
        assert(model.inputs == [name] && model.outputs == ["Mul_3", "constant_2", "out"]);
        let inputs = #{};
        inputs[name] = ones([300]);
        model.apply(inputs).out"#;
    assert_eq!(sandbox.eval(code).text(), "44850.0");
    assert_eq!(sandbox.path("m.onnx.data").metadata().unwrap().len(), 1200);
}

#[test]
fn a_random_op_draws_afresh_at_each_run() {
    let code = r#"save_onnx("m.onnx", #{y: dropout(placeholder("float32", [4000], #{name: "x"}), 0.25)});
        let y = load_onnx("m.onnx").apply(#{x: ones([4000])}).y;
        assert_close(mean(y == 0), 0.25, #{atol: 0.04});
        any(y.eval() != y.eval())"#;
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), "true");
}

#[test]
fn what_onnx_lacks_is_an_error_at_its_line_and_leaves_the_old_file() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("m.onnx", "old");
    for (formula, cause) in [
        ("cholesky(x)", "no operator for `cholesky`"),
        ("variable(0.0).assign_add(sum(x))", "has no state"),
        (r#"x + placeholder("float32")"#, "give the placeholder a shape"),
    ] {
        sandbox
            .write("s.rhai", format!("{INPUT}\nlet y = {formula};\nsave_onnx(\"m.onnx\", #{{y: y * 2}});"));
        sandbox.run(&["s.rhai"]).fails_with(&[cause, "s.rhai:2"]);
    }
    for (outputs, cause) in [("#{x: x * 2}", "name of an input"), ("#{}", "needs an output"), ("x", "map")] {
        sandbox.eval(&format!(r#"{INPUT} save_onnx("m.onnx", {outputs})"#)).fails_with(&[cause]);
    }
    assert_eq!(sandbox.read("m.onnx"), "old");
}

#[test]
fn attention_is_fused_again_when_it_is_loaded() {
    let lines = r#"let x = placeholder("float32", [-1, 32, 16], #{name: "x"});
save_onnx("m.onnx", #{y: attention(x, x, x, #{causal: true})});
:kernels load_onnx("m.onnx").apply(#{x: randn(2, 32, 16)}).y"#;
    let steps = Sandbox::on(NATIVE).pipe(lines).text();
    assert!(steps.contains("attention"), "{steps}");
}

#[test]
fn weights_keep_their_names_and_values_when_reshaped_scaled_cast_or_constant() {
    let start = r#"let x = placeholder("float32", [-1, 2], #{name: "x"}); let w = variable([2.0, 3.0], #{name: "w"});"#;
    for (formula, expected) in [
        ("x @ w", "[23.0]"),
        ("x * (0.5 * w)", "[[10.0, 1.5]]"),
        ("x @ (-w).reshape(2, 1)", "[[-23.0]]"),
        ("x * (w * variable(2.0))", "[[40.0, 6.0]]"),
        ("x * (2 * w).eval() + x * w.eval() + w", "[[62.0, 12.0]]"),
        (r#"x.cast("float16") @ w.cast("float16")"#, "[23.0]"),
    ] {
        let code = format!(
            r#"{start} save_onnx("m.onnx", #{{y: {formula}}});
            let m = load_onnx("m.onnx");
            [m.weights.w.to_a(), m.apply(#{{x: [[10, 1]]}}).y.to_a()]"#
        );
        assert_eq!(Sandbox::on(NATIVE).eval(&code).text(), format!("[[2.0, 3.0], {expected}]"), "{formula}");
    }
    let code = format!(
        r#"{start} save_onnx("m.onnx", #{{y: x * w}});
        save_onnx("again.onnx", load_onnx("m.onnx").apply(#{{x: x}}));
        load_onnx("again.onnx").weights.keys()"#
    );
    assert_eq!(Sandbox::on(NATIVE).eval(&code).text(), r#"["w"]"#);
}
