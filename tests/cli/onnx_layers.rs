//! Imported layers give ONNX Runtime's results, in few kernels, and can be trained. `oracle/onnx_layers.py` writes
//! the models.

use crate::sandbox::{NATIVE, Sandbox, project_file};

fn data(name: &str) -> String {
    project_file(&format!("tests/data/onnx_layers/{name}"))
}

/// Runs code that has the `model`, its `inputs`, and `output`, a closure that gives its first output.
fn with_model(name: &str, options: &str, code: &str) -> String {
    let path = data(name);
    let start = format!(
        r#"let model = load_onnx("{path}.onnx", #{{{options}}});
        let inputs = load("{path}.npz").filter(|key, value| key in model.inputs);
        let output = || model.apply(inputs)[model.outputs[0]];"#
    );
    Sandbox::on(NATIVE).eval(&format!("{start} {code}")).text()
}

#[test]
fn layers_give_what_onnx_runtime_gives() {
    let names = "windows resampling normalisation old_opset sequences quantised network encoder";
    let script = project_file("tests/scripts/onnx_layers.rhai");
    let folder = data("");
    let args = Vec::from_iter([script.as_str(), folder.as_str()].into_iter().chain(names.split(' ')));
    assert_eq!(Sandbox::on(NATIVE).run(&args).text().lines().count(), 8);
}

const KINDS: &str = "let s = session(#{profile: true}); s.run(output.call());
    for kernel in s.profile() { print(kernel.kind); }";

#[test]
fn a_network_runs_no_transposes_and_no_batch_norms() {
    let kinds = with_model("network", "", KINDS);
    let count = |kind| kinds.lines().filter(|line| *line == kind).count();
    // What is left pads images, joins channels, and pools.
    assert!(count("matmul") == 6 && count("map") <= 14 && count("reduce") == 1, "{kinds}");
}

#[test]
fn attention_that_zeroes_its_nan_is_fused() {
    assert_eq!(with_model("encoder", "", KINDS).matches("attention").count(), 1);
}

#[test]
fn gradients_reach_the_weights_and_match_finite_differences() {
    let check = "
        let loss = || sum(sin(output.call()));
        let filter = model.weights.w0;
        let direction = sin(arange(filter.size).reshape(filter.shape));
        let slope = sum(gradients(loss.call(), filter) * direction).to_a();";
    let differences = "
        let start = filter.eval();
        let at = |step| { run(assign(filter, start + step * direction)); loss.call().to_a() };
        print(slope); print((at.call(0.0001) - at.call(-0.0001)) / 0.0002);";
    let trainable = with_model("network", "trainable: true", &format!("{check} {differences}"));
    let folded = with_model("network", "", &format!("{check} print(slope);"));
    let slopes =
        Vec::from_iter(trainable.lines().chain([&folded[..]]).map(|line| line.parse::<f64>().unwrap()));
    assert!(slopes.iter().all(|slope| (slope / slopes[1] - 1.0).abs() < 0.02), "{slopes:?}");
}

#[test]
fn a_recurrent_layer_can_be_fine_tuned() {
    let code = "
        let loss = mean(square(output.call() - 0.25));
        let step = adam(0.05).minimize(loss);
        let before = run(loss).to_a();
        for i in 0..30 { run(step); }
        print(run(loss).to_a() < before / 2);";
    assert_eq!(with_model("sequences", "trainable: true", code), "true");
}

/// The similarities are those that the models' script prints.
#[test]
fn the_search_example_ranks_passages() {
    let sandbox = Sandbox::on(NATIVE);
    std::fs::create_dir(sandbox.path("onnx")).unwrap();
    std::fs::copy(data("encoder.onnx"), sandbox.path("onnx/model.onnx")).unwrap();
    std::fs::copy(data("tokenizer.json"), sandbox.path("tokenizer.json")).unwrap();
    sandbox.write("text.txt", "a b\r\nc d e f g\r\ng g a\r\ne\r\n");
    let found = sandbox.run(&[&project_file("scripts/search.rhai"), "text.txt", "a g", "."]).text();
    assert_eq!(found.trim_start(), "0.98 g g a\n 0.91 c d e f g\n 0.88 e");
}
