//! What a script needs to run a language model: sampling, lines of input, and files in shards.

use crate::sandbox::{NATIVE, Sandbox};

/// The share of 40,000 draws that each class gets, from the probabilities 0.1, 0.4, 0, 0.2 and 0.3.
fn shares(options: &str) -> Vec<f64> {
    let code = format!(
        "let logits = tile(log([[0.1, 0.4, 0, 0.2, 0.3]]), [40000, 1]);
        to_json(mean(sample(logits, #{{seed: 1, {options}}})[:, None] == arange(5), 0))"
    );
    serde_json::from_str(&Sandbox::on(NATIVE).eval(&format!("print({{ {code} }})")).text()).unwrap()
}

#[test]
fn sample_draws_each_class_with_its_probability() {
    for (options, weights) in [
        ("", [1.0, 4.0, 0.0, 2.0, 3.0]),
        ("top_k: 99", [1.0, 4.0, 0.0, 2.0, 3.0]),
        ("temperature: 0.5", [1.0, 16.0, 0.0, 4.0, 9.0]),
        ("top_k: 3", [0.0, 4.0, 0.0, 2.0, 3.0]),
        ("top_p: 0.65", [0.0, 4.0, 0.0, 0.0, 3.0]),
        ("top_p: 0.75", [0.0, 4.0, 0.0, 2.0, 3.0]),
        ("top_p: 0.75, top_k: 3", [0.0, 4.0, 0.0, 0.0, 3.0]),
        ("top_p: 0.75, temperature: 0.5", [0.0, 16.0, 0.0, 0.0, 9.0]),
        ("temperature: 0", [0.0, 1.0, 0.0, 0.0, 0.0]),
        ("temperature: constant(0.0), top_p: 0.9", [0.0, 1.0, 0.0, 0.0, 0.0]),
    ] {
        let total: f64 = weights.iter().sum();
        for (share, weight) in shares(options).into_iter().zip(weights) {
            let allowed = if weight == 0.0 { 0.0 } else { 0.01 };
            assert!((share - weight / total).abs() <= allowed, "{options}: {share} for {weight} of {total}");
        }
    }
}

#[test]
fn sample_draws_anew_in_each_run_and_alike_from_a_seed() {
    let code = "let id = sample(zeros(150000), #{seed: 5}); [id.eval(), id.eval()]";
    let sandbox = Sandbox::on(NATIVE);
    let ids: [u32; 2] = serde_json::from_str(&sandbox.eval(code).text()).unwrap();
    assert_ne!(ids[0], ids[1]);
    assert_eq!(sandbox.eval(code).text(), format!("{ids:?}"));
}

#[test]
fn odd_arguments_of_a_decoders_layers_are_named() {
    for (code, words) in [
        ("sample([1, 2], #{temperature: -1})", "`temperature`"),
        ("sample([1, 2], #{top_p: 1.5})", "`top_p`"),
        ("sample([1, nan])", "must be finite"),
        ("sample([-inf, -inf], #{top_p: 0.5})", "must be finite"),
        ("sample(1)", "last axis"),
        ("rope(ones(2, 3), [0, 1])", "even"),
        ("rope(ones(1, 4), [0, 1])", "positions of shape [2]"),
        ("rope(ones(2, 4), [0, 1], #{frequencies: [1]})", "2 frequencies"),
        ("rope(ones(2, 4), [0, 1], #{base: 0})", "`base`"),
    ] {
        Sandbox::on(NATIVE).eval(code).fails_with(&[words]);
    }
}

#[test]
fn read_line_gives_each_line_and_then_nothing() {
    let sandbox = Sandbox::new().with("GREETING", "hé");
    let code = r#"[read_line("name?"), read_line(), read_line(), read_line(), env("GREETING"), env("")]"#;
    let output = sandbox.run_with_input(&["-e", code], "\u{feff}日本\r\n\n last ");
    assert_eq!(output.stderr, "name?\n");
    assert_eq!(output.text(), r#"["日本", "", " last ", (), "hé", ()]"#);
    assert_eq!(sandbox.pipe("let line = read_line();\nnot code\nprint(line);\n").text(), "not code");
}

#[test]
fn an_index_loads_its_shards_and_none_from_elsewhere() {
    let sandbox = Sandbox::on(NATIVE);
    let index = |map: &str| {
        let text = format!(r#"{{"metadata": {{"total_size": 12}}, "weight_map": {map}}}"#);
        sandbox.write("m/model.safetensors.index.json", text);
        sandbox.eval(r#"load("m/model.safetensors.index.json", #{dtype: "int64"})"#)
    };
    index("{}").text();
    let shards = r#"save("m/1.safetensors", #{a: [1]}); save("m/2.safetensors", #{a: [9], b: [2, 3]});"#;
    sandbox.eval(&format!(r#"{shards} save("out.safetensors", #{{a: [1]}})"#)).text();

    assert_eq!(
        index(r#"{"a": "1.safetensors", "b": "2.safetensors"}"#).text(),
        r#"#{"a": [1], "b": [2, 3]}"#
    );
    assert_eq!(sandbox.eval(r#"metadata("m/model.safetensors.index.json").total_size"#).text(), "12");
    assert_eq!(sandbox.eval(r#"metadata("out.safetensors")"#).text(), "#{}");
    for outside in ["../out.safetensors", sandbox.path("out.safetensors").to_str().unwrap()] {
        index(&format!(r#"{{"a": {outside:?}}}"#)).fails_with(&["not within the index's folder"]);
    }
    index(r#"{"b": "1.safetensors"}"#).fails_with(&["1.safetensors", "lacks `b`"]);
    index(r#"{"a": "3.safetensors"}"#).fails_with(&["3.safetensors"]);
    index("[]").fails_with(&["weight_map"]);
}
