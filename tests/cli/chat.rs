//! Tokenizers and scripts/chat.rhai, beside what `transformers` makes of tiny models: see tests/oracle/chat.py.

use serde_json::{Value, json};

use crate::sandbox::{NATIVE, Output, Sandbox, opencl_devices, project_file};

fn data(name: &str) -> String {
    project_file(&format!("tests/data/chat/{name}"))
}

fn expected() -> Value {
    serde_json::from_str(&std::fs::read_to_string(data("expected.json")).unwrap()).unwrap()
}

/// The value of some code, which sees `words` and `expected`.
fn with_words(path: &str, code: &str) -> Value {
    let start = format!("let words = tokenizer({path:?}); let expected = load({:?});", data("expected.json"));
    Sandbox::on(NATIVE).eval(&format!("{start} print(to_json({{ {code} }}))")).text().parse().unwrap()
}

/// Copies a model's folder to `m`.
fn copy_of(model: &str) -> Sandbox {
    let sandbox = Sandbox::on(NATIVE);
    for entry in std::fs::read_dir(data(model)).unwrap().map(Result::unwrap) {
        sandbox.write(&format!("m/{}", entry.file_name().display()), std::fs::read(entry.path()).unwrap());
    }
    sandbox
}

fn chat(sandbox: &Sandbox, args: &[&str], input: &str) -> Output {
    sandbox.run_with_input(&[&[project_file("scripts/chat.rhai").as_str()], args].concat(), input)
}

#[test]
fn every_family_of_tokenizer_agrees_with_transformers() {
    let expected = expected();
    let code = r#"let ids = expected.texts.map(|text| words.encode(text));
        let streamed = ids.map(|all| {
            let stream = words.stream();
            all.reduce(|text, id| text + stream.push(id), "") + stream.finish()
        });
        [ids, ids.map(|all| words.decode(all)), streamed, words.chat(expected.messages), words.eos_id]"#;
    for (name, case) in expected["tokenizers"].as_object().unwrap() {
        let mut paths = vec![format!("{name}.gguf")];
        if expected["models"].get(name).is_some() {
            paths.extend([name.clone(), format!("{name}/tokenizer.json")]);
        }
        for path in paths {
            let right = json!([case["ids"], case["decoded"], case["decoded"], expected["prompt"], 2]);
            assert_eq!(with_words(&data(&path), code), right, "{path}");
        }
    }
}

#[test]
fn special_tokens_can_be_left_out() {
    let code = r#"let ids = words.encode("the<|end|>");
        [ids[0], ids.len() - words.encode("the<|end|>", #{special: false}).len(),
         words.decode(constant(ids), #{special: false}), words.stream(#{special: false}).push(ids)]"#;
    for path in ["llama", "mistral"] {
        assert_eq!(with_words(&data(path), code), json!([1, 1, "the", "the"]));
    }
}

#[test]
fn a_stream_gives_whole_characters_and_holds_back_no_more() {
    let code = r#"let stream = words.stream();
        let bytes = words.encode("a𐍈", #{special: false}).extract(-4);
        let pieces = bytes.map(|id| stream.push(id));
        let strays = 0;
        for round in 0..20000 { strays += stream.push(bytes[0]).len(); }
        [pieces, strays, stream.push(99999), stream.finish()]"#;
    for path in ["llama", "mistral"] {
        assert_eq!(with_words(&data(path), code), json!([["", "", "", "𐍈"], 19999, "", "\u{fffd}"]));
    }
}

#[test]
fn a_template_that_fails_or_never_ends_is_an_error() {
    let sandbox = copy_of("llama");
    let render =
        |role: &str| sandbox.eval(&format!(r#"tokenizer("m").chat([#{{role: "{role}", content: ""}}])"#));
    render("cat").fails_with(&["unknown role cat", "line 5"]);
    let doubling = |step: &str, end: &str| {
        format!(
            "{{% set n = namespace(x='x') %}}{{% for i in range(99) %}}{{% set n.x = {step} %}}{{% endfor %}}{end}"
        )
    };
    for (template, words) in [
        (
            "{% for i in range(99999) %}{% for j in range(99999) %}{{ j }}{% endfor %}{% endfor %}".into(),
            "limit",
        ),
        (doubling("n.x ~ n.x", ""), "limit"),
        (doubling("[n.x, n.x]", "{{ n.x | tojson }}"), "limit"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(), "recursion"),
        ("{% if %}".into(), "line 1"),
    ] {
        sandbox.write("m/chat_template.jinja", &template);
        render("user").fails_with(&["chat template", words]);
    }
    sandbox.write(
        "m/chat_template.jinja",
        "\u{feff}{% if true %}\r\n{{ strftime_now('%Y') > '2024' }}\r\n{% endif %}",
    );
    assert_eq!(render("user").stdout, "True\n\n");
    std::fs::remove_file(sandbox.path("m/chat_template.jinja")).unwrap();
    render("user").fails_with(&["no chat template"]);
}

#[test]
fn a_bad_tokenizer_or_id_is_named() {
    let sandbox = copy_of("llama");
    sandbox.eval(r#"tokenizer("m").decode([1, 400])"#).fails_with(&["no token has the id 400"]);
    sandbox.eval(r#"tokenizer("m").decode([1.5])"#).fails_with(&["must be an integer"]);
    sandbox.eval(r#"tokenizer("m").chat([#{role: "user"}])"#).fails_with(&["`content`"]);
    sandbox.eval(r#"tokenizer(".")"#).fails_with(&["neither tokenizer.json"]);
    for text in ["{", "{}", r#"{"model": 3}"#, r#"{"model": {"vocab": {}, "merges": ["a b"]}}"#] {
        sandbox.write("m/tokenizer.json", text);
        sandbox.eval(r#"tokenizer("m")"#).fails_with(&["error: m"]);
    }
    sandbox.write("vocab.json", r#"{"a": 4000000000}"#);
    for (merges, words) in [("", "merges.txt: the file is empty"), ("#version: 0.2", "past the limit")] {
        sandbox.write("merges.txt", merges);
        sandbox.eval(r#"tokenizer(".")"#).fails_with(&[words]);
    }
    let mut file = std::fs::read(data("smollm.gguf")).unwrap();
    let place = file.windows(6).position(|bytes| bytes == b"smollm").unwrap();
    file[place] = b'x';
    sandbox.write("odd.gguf", file);
    sandbox.eval(r#"tokenizer("odd.gguf")"#).fails_with(&[r#"unknown pre-tokenizer "xmollm""#]);
}

/// Holds the model's conversation, and checks each logit. It gives what went to stderr.
fn converse(device: &str, name: &str, path: &str) -> String {
    let case = &expected()["models"][name];
    let lines = |key: &str| -> String {
        case[key].as_array().unwrap().iter().map(|line| format!("{}\n", line.as_str().unwrap())).collect()
    };
    let sandbox = Sandbox::on(device);
    let output = chat(&sandbox, &[&data(path), "--max-tokens", "6", "--logits=got.npy"], &lines("questions"));
    assert_eq!(output.status, 0, "{}", output.stderr);
    // SentencePiece's decoder spoils a whole run of bytes for one that is stray, which no stream can foresee.
    if name != "mistral" {
        assert_eq!(output.stdout, lines("answers"), "{path}");
    }
    let error = format!(r#"max(abs(load("got.npy") - load({:?}))).eval()"#, data(&format!("{name}.npy")));
    let error: f64 = sandbox.with("TENSORSH_DEVICE", NATIVE).eval(&error).text().parse().unwrap();
    assert!(error < 5e-4, "{path} on {device}: {error}");
    output.stderr
}

#[test]
fn each_architecture_gives_the_logits_of_transformers() {
    for name in ["llama", "qwen2", "mistral"] {
        converse(NATIVE, name, name);
        converse(NATIVE, name, &format!("{name}.gguf"));
    }
}

/// The largest difference between the logits of a chat's first token and those in a file.
fn error_of_first_logits(sandbox: &Sandbox, args: &[&str], expected: &str) -> f64 {
    chat(sandbox, &[args, &["--max-tokens", "1", "--logits", "got.npy"]].concat(), "").text();
    sandbox.eval(&format!(r#"max(abs(load("got.npy") - load({expected:?}))).eval()"#)).text().parse().unwrap()
}

#[test]
fn an_adapter_of_pefts_gives_its_logits() {
    let adapter = project_file("tests/data/adapter");
    for model in ["llama", "llama.gguf"] {
        let args = [&data(model), "the cat's hat", "--adapter", &adapter];
        let error = error_of_first_logits(&Sandbox::on(NATIVE), &args, &format!("{adapter}/logits.npy"));
        assert!(error < 5e-4, "{model}: {error}");
    }
    chat(&Sandbox::on(NATIVE), &[&data("qwen2"), "hi", "--adapter", &adapter], "")
        .fails_with(&["another model"]);
}

#[test]
fn fine_tuning_lowers_the_loss_and_changes_the_chat() {
    let sandbox = Sandbox::on(NATIVE);
    let tune = |text: &str, epochs| {
        sandbox.write("t.txt", text);
        sandbox.run(&[&project_file("scripts/lora.rhai"), &data("llama"), "t.txt", "out/adapter", epochs])
    };
    let expected = std::fs::read_to_string(project_file("tests/data/adapter/loss.txt")).unwrap();
    let output = tune("\u{feff}the hat? \r\nthe cat's\r\n \r\n\r\nand then\r\nmore", "6").text();
    let losses: Vec<f64> =
        output.lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    // The first epoch is one step, so its loss is the unchanged model's.
    assert!((losses[0] - expected.trim().parse::<f64>().unwrap()).abs() < 1e-3, "{output}");
    assert!(losses.len() == 6 && losses[5] < losses[0] - 0.3, "{output}");

    chat(&sandbox, &[&data("llama"), "the hat?", "--max-tokens", "1", "--logits", "plain.npy"], "").text();
    let args = [&data("llama"), "the hat?", "--adapter", "out/adapter"];
    assert!(error_of_first_logits(&sandbox, &args, "plain.npy") > 0.1);
    tune(" \n", "1").fails_with(&["no text to learn from"]);
    tune("a b", "none").fails_with(&["usage"]);
}

#[test]
fn datasets_give_the_same_examples_in_each_of_their_forms() {
    let sandbox = Sandbox::on(NATIVE);
    let examples = |name: &str, text: &str| {
        sandbox.write(name, text);
        let [module, model] = [project_file("scripts/chat/dataset"), data("llama")];
        sandbox.eval(&format!(
            "import {module:?} as d; print(to_json(d::examples({name:?}, tokenizer({model:?}))))"
        ))
    };
    // The test above compares the loss of plain text with PyTorch's.
    let expected = examples("t.txt", "the hat?\nthe cat's").text();
    let turns = r#"{"role": "user", "content": "the hat?"}, {"role": "assistant", "content": "the cat's"}"#;
    for (name, text) in [
        ("t.jsonl", &*format!(r#"{{"messages": [{turns}]}}"#)),
        (
            "t.jsonl",
            r#"{"conversations": [{"from": "human", "value": "the hat?"}, {"from": "gpt", "value": "the cat's"}]}"#,
        ),
        ("t.json", r#"[{"instruction": "the hat?", "input": "", "output": "the cat's"}]"#),
        ("t.CSV", "id,Question,Answer\r\n1,the hat?,\"the cat's\"\r\n"),
    ] {
        assert_eq!(examples(name, text).text(), expected, "{text}");
    }
    assert_eq!(examples("t.jsonl", r#"{"text": "a cat"}"#).text(), examples("t.md", "a cat").text());
    let two_answers = examples("t.jsonl", &format!(r#"{{"messages": [{turns}, {turns}]}}"#)).text();
    assert_eq!(two_answers.matches("labels").count(), 2);
    examples("t.jsonl", "{\"text\": \"a\"}\n{\"body\": \"a\"}").fails_with(&[
        "example 2",
        "body",
        "needs messages",
    ]);
}

#[test]
fn perplexity_is_the_loss_that_further_training_starts_from() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("t.txt", "the hat?\nthe cat's");
    let [model, adapter] = [data("llama"), project_file("tests/data/adapter")];
    let loss = |script: &str, args: &[&str]| {
        let output = sandbox.run(&[&[&*project_file(script), &model, "t.txt"], args].concat()).text();
        output.split("loss ").nth(1).unwrap().split(',').next().unwrap().parse::<f64>().unwrap()
    };
    let before = loss("scripts/perplexity.rhai", &[&adapter]);
    assert!((loss("scripts/lora.rhai", &["out", "1", &adapter]) - before).abs() < 1e-3);
    assert!(loss("scripts/perplexity.rhai", &["out"]) < before);
}

#[test]
#[ignore = "it builds the kernels of three graphs"]
fn a_conversation_runs_on_opencl() {
    for device in opencl_devices() {
        converse(device, "llama", "llama");
    }
}

#[test]
fn a_conversation_reads_its_earlier_turns_only_once() {
    let prompt_tokens = |input: &str| -> usize {
        let stderr = chat(&Sandbox::on(NATIVE), &[&data("llama"), "--max-tokens", "2"], input).stderr;
        assert!(stderr.ends_with(" tokens/s\n"), "{stderr}");
        stderr.split("prompt: ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    };
    let long = "q".repeat(200);
    let more = prompt_tokens(&format!("{long}\n\nand?\n")) - prompt_tokens(&long);
    assert!((10..50).contains(&more), "{more}");
}

#[test]
fn an_answer_stops_at_an_end_token_and_repeats_with_a_seed() {
    let sandbox = copy_of("llama");
    let draw = |seed| {
        chat(&sandbox, &["m", "hi", "--temperature", "5", "--seed", seed, "--max-tokens", "9"], "").text()
    };
    assert_eq!(draw("1"), draw("1"));
    assert_ne!(draw("1"), draw("2"));

    let first = sandbox.eval(&format!("argmax(load({:?})[0]).to_i()", data("llama.npy"))).text();
    sandbox.write("m/generation_config.json", format!(r#"{{"eos_token_id": [2, {first}]}}"#));
    assert_eq!(chat(&sandbox, &["m", "the cat's hat"], "").stdout, "\n");
}

#[test]
fn what_the_chat_cannot_do_is_named() {
    let sandbox = copy_of("llama");
    let long = "q".repeat(700);
    chat(&sandbox, &["m", &long], "").fails_with(&["context holds 640"]);
    let goes_on = chat(&sandbox, &["m", "--max-tokens", "1"], &format!("{long}\nhi\n"));
    goes_on.fails_with(&["context holds 640", "tokens/s"]);
    chat(&sandbox, &[], "").fails_with(&["usage"]);
    chat(&sandbox, &["m", "--temperature", "hot"], "").fails_with(&["--temperature must be"]);
    chat(&sandbox, &["m", "--max-tokens"], "").fails_with(&["needs a value"]);
    chat(&sandbox, &["m", "--fast"], "").fails_with(&["unknown option --fast"]);

    let config: Value = sandbox.read("m/config.json").parse().unwrap();
    for (key, value, words) in [
        ("model_type", json!("mamba"), r#"unknown architecture "mamba""#),
        ("rope_scaling", json!({"type": "longrope"}), r#"unknown scaling of rotation "longrope""#),
        ("num_hidden_layers", json!(1_000_000_000), "lack model.layers.2."),
        ("num_hidden_layers", json!(1), "more than the 1 layers"),
        ("num_attention_heads", json!(0), "num_attention_heads must be"),
        ("num_key_value_heads", json!(2_000_000), "k_proj"),
        ("head_dim", json!(2_000_000_000), "q_proj"),
        ("tie_word_embeddings", json!(false), "lack lm_head.weight"),
    ] {
        let mut changed = config.clone();
        changed[key] = value;
        sandbox.write("m/config.json", changed.to_string());
        chat(&sandbox, &["m", "hi"], "").fails_with(&[words]);
    }
}
