//! The scripts of real models, at small sizes.

use crate::sandbox::{NATIVE, Sandbox, all_devices, project_file};

/// What `transformers` made of each prompt: see tests/oracle/gpt2.py.
fn gpt2_cases() -> Vec<serde_json::Value> {
    serde_json::from_str(&std::fs::read_to_string(project_file("tests/data/gpt2/expected.json")).unwrap())
        .unwrap()
}

fn gpt2(sandbox: &Sandbox, args: &[&str]) -> crate::sandbox::Output {
    sandbox.run(
        &[&[project_file("scripts/gpt2.rhai").as_str(), &project_file("tests/data/gpt2")], args].concat(),
    )
}

#[test]
fn gpt2_reads_and_continues_any_prompt_as_transformers_does() {
    let sandbox = Sandbox::on(NATIVE);
    let open = format!("let words = tokenizer({:?});", project_file("tests/data/gpt2"));
    for case in gpt2_cases() {
        let [prompt, text] = ["prompt", "text"].map(|key| case[key].as_str().unwrap());
        let ids = sandbox.run(&["-e", &format!("{open} words.encode(ARGS[0])"), "--", prompt]).text();
        assert_eq!(ids.replace(' ', ""), case["ids"].to_string(), "{prompt}");
        assert_eq!(gpt2(&sandbox, &[prompt, "12"]).stdout, format!("{prompt}{text}\n"));
    }
    let after_a_text = gpt2(&sandbox, &["<|endoftext|>", "3"]).stdout;
    assert_eq!(format!("<|endoftext|>{}", gpt2(&sandbox, &["", "3"]).stdout), after_a_text);
    gpt2(&sandbox, &["a", "96"]).fails_with(&["96 tokens at most", "97"]);
    gpt2(&sandbox, &["a", "-1"]).fails_with(&["usage"]);
}

#[test]
fn gpt2_gives_the_logits_of_transformers_on_every_device() {
    for device in all_devices() {
        let sandbox = Sandbox::on(device);
        gpt2(&sandbox, &[gpt2_cases()[0]["prompt"].as_str().unwrap(), "12", "got.npy"]).text();
        let expected = project_file("tests/data/gpt2/logits.npy");
        let check = format!(r#"max(abs(load("got.npy") - load({expected:?}))).eval() < 1e-4"#);
        assert_eq!(sandbox.with("TENSORSH_DEVICE", NATIVE).eval(&check).text(), "true", "{device}");
    }
}

#[test]
fn gpt2_plans_nothing_for_a_new_token() {
    let code = format!(
        "import {:?} as model; let logits = model::next_logits(model::open({:?}, 50), 1);
        let plans = [0, 1, 2, 49].map(|at| {{ run(logits, #{{ids: [at], start: at}}); stats().plans_built }});
        plans[0] == plans[3]",
        project_file("scripts/gpt2/model"),
        project_file("tests/data/gpt2")
    );
    assert_eq!(Sandbox::on(NATIVE).eval(&code).text(), "true");
}

#[test]
fn fashion_mnist_learns_and_resumes_as_if_unbroken() {
    // Each class lights two rows of its own.
    let data = r#"for part in [["train", 384], ["t10k", 50]] {
        let labels = cast(arange(part[1]) % 10, "uint8");
        let lit = floor_div(arange(28), 2)[":, None"] == labels[":, None, None"];
        save(`${part[0]}-images-idx3-ubyte.gz`, cast(lit * 200 + rand([part[1], 28, 28], #{seed: 1}) * 50, "uint8"));
        save(`${part[0]}-labels-idx1-ubyte`, labels);
    }"#;
    let [unbroken, resumed] = [&["3"][..], &["2", "3"]].map(|runs| {
        let sandbox = Sandbox::on(NATIVE);
        sandbox.eval(data).text();
        let script = project_file("scripts/fashion_mnist.rhai");
        let outputs: Vec<String> =
            runs.iter().map(|epochs| sandbox.run(&[&script, ".", epochs]).text()).collect();
        assert!(sandbox.path("fashion_mnist.png").exists());
        assert_eq!(sandbox.run(&[&script, ".", "3"]).stderr, "");
        outputs[runs.len() - 1].clone()
    });
    assert!(unbroken.ends_with("accuracy: 1.0"), "{unbroken}");
    assert_eq!(resumed, format!("resumed after 6 steps\n{}", &unbroken[unbroken.find("epoch 3").unwrap()..]));
}

#[test]
fn the_transformer_learns_a_text() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("text.txt", "abçd ".repeat(40));
    let output = sandbox.run(&[&project_file("scripts/transformer.rhai"), "text.txt", "12"]).text();
    // Letters drawn with no regard to the one before would give this about once.
    assert!(output.matches("abç").count() > 30, "{output}");
}

/// scripts/bench/loss_curves.py wrote the expected losses.
#[test]
fn gpt2_and_resnet_follow_the_loss_curves_of_pytorch() {
    let cases = std::fs::read_to_string(project_file("tests/data/loss_curves.json")).unwrap();
    for case in serde_json::from_str::<Vec<serde_json::Value>>(&cases).unwrap() {
        let model = case["model"].as_str().unwrap();
        let expected: Vec<f64> = serde_json::from_value(case["losses"].clone()).unwrap();
        let sizes = case["sizes"].as_array().unwrap().iter().map(ToString::to_string);
        let numbers: Vec<String> =
            [expected.len().to_string(), "0".into()].into_iter().chain(sizes).collect();
        let script = project_file("scripts/bench/models/main.rhai");
        let mut arguments = vec![script.as_str(), model, "float32"];
        arguments.extend(numbers.iter().map(String::as_str));

        let output: serde_json::Value = Sandbox::on(NATIVE).run(&arguments).text().parse().unwrap();
        let fall = expected[0] - expected[expected.len() - 1];
        for (step, expected) in expected.iter().enumerate() {
            let got = output["samples"][step][0].as_f64().unwrap();
            assert!((got - expected).abs() < 1e-3 * fall, "{model}, step {step}: {got}, not {expected}");
        }
    }
}
