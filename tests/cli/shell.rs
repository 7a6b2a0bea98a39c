//! Piped input and `:` commands.

use crate::sandbox::{NATIVE, Sandbox, all_devices, opencl_devices};

#[test]
fn piped_lines_keep_their_state_and_continue_when_unfinished() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.rhai", "fn one() { 1 }");
    let lines = "import \"lib\" as lib;\nfn twice(x) {\n  x * 2\n}\nlet t = constant([1,\n 2]);\nt;\n/* a\n comment */\n\
                 twice(t) +\n lib::one()\n`a\nb`\n:quit\nnever";
    assert_eq!(sandbox.pipe(lines).text(), "[3 5]\na\nb");
}

#[test]
fn a_minus_sign_does_not_reach_a_later_power() {
    assert_eq!(Sandbox::new().pipe("let x = 3;\nx ** 2 + -x\nif x > -1 { x = 2; } x ** 3").text(), "6\n8");
}

#[test]
fn piped_input_stops_at_the_first_error_and_names_its_line() {
    let output =
        Sandbox::new().pipe("fn f(t) {\n t + [1, 2, 3]\n}\n:help quit\nf(ones([2]))\nprint(\"after\")\n");
    output.fails_with(&["<stdin>:2", "<stdin>:5"]);
    assert!(!output.stdout.contains("after"));
    Sandbox::new().pipe("let a = [1,\n").fails_with(&["<stdin>:1"]);
}

#[test]
fn commands_answer_and_explain_their_misuse() {
    let sandbox = Sandbox::new();
    assert!(sandbox.eval(":devices").text().contains("ts:native:cpu"));
    assert!(sandbox.eval(":help").text().contains(":placement EXPR"));
    assert!(sandbox.eval(":help softmax").text().starts_with("softmax(t, axis?)"));
    assert!(sandbox.eval(":inspect arange(2) + 1").text().ends_with("raw: [1, 2]"));
    let placement = sandbox.pipe("let x = placeholder(\"float32\", [-1]);\n:placement relu(x)").text();
    assert!(
        ["relu", "ts:native:cpu", "small work"].iter().all(|word| placement.contains(word)),
        "{placement}"
    );
    sandbox.eval(":devcies").fails_with(&["`devices`"]);
    sandbox.eval(":inspect").fails_with(&[":inspect EXPR"]);
}

#[track_caller]
fn shows(sandbox: &Sandbox, lines: &str, words: &[&str]) -> String {
    let output = sandbox.pipe(lines).text();
    assert!(words.iter().all(|word| output.contains(word)), "{output}");
    output
}

#[test]
fn listings_show_what_there_is() {
    let sandbox = Sandbox::new();
    let setup = "let w = variable(ones([2, 300]), #{name: \"w\"});\nlet n = 7;\n";
    shows(&sandbox, &format!("{setup}:vars"), &["│ w ", "variable", "[2, 300]", "float32", "│ n ", "┆ 7 "]);
    shows(&sandbox, &format!("{setup}:buffers"), &["│ w ", "2.3 KiB", "current"]);
    shows(&sandbox, ":ops", &["matmul", "setdiff1d", " no "]);
    shows(&sandbox, ":device /cpu:0\n:device", &["ts:native:cpu"]);
    assert!(
        !shows(&sandbox, &format!("{setup}:reset\n:vars\n:buffers\nconstant(1).name"), &["Const"])
            .contains("│ w ")
    );
    for device in opencl_devices() {
        shows(
            &Sandbox::on(device),
            "let t = ones([256]).eval();\n:buffers",
            &[device, "none", "1.0 KiB in use"],
        );
    }
}

#[test]
fn a_graph_is_listed_or_written_with_its_names_as_text() {
    let sandbox = Sandbox::new();
    let setup = "let w = variable(1.0, #{name: \"a\\\"]; b\"});\n";
    shows(&sandbox, &format!("{setup}:graph relu(w * 2)"), &["relu", "mul", "<stdin>:1"]);
    sandbox.pipe(&format!("{setup}:graph relu(w * 2) g.dot")).text();
    let dot = sandbox.read("g.dot");
    assert!(dot.contains(r#"n0 [label="a\"]; b\nfloat32 []"]"#) && dot.contains("n2 -> n3;"), "{dot}");
}

#[test]
fn kernels_are_shown_timed_and_traced_without_moving_a_variable() {
    let setup = "let a = variable(ones([64, 64]));\nlet step = a.assign(softmax(a @ a));\n";
    for device in all_devices() {
        let sandbox = Sandbox::on(device);
        shows(
            &sandbox,
            &format!("{setup}:kernels step"),
            &[if device == NATIVE { "reduce_max(" } else { "__kernel" }, "<stdin>:2"],
        );
        shows(&sandbox, &format!("{setup}:time step"), &["wall time", "compiling", "median"]);
        shows(
            &sandbox,
            &format!("{setup}:profile step t.json\nsum(a)"),
            &["GFLOP/s", "(matmul)", "<stdin>:2", "2 launches", "\n4096.0"],
        );
        let trace: serde_json::Value = serde_json::from_str(&sandbox.read("t.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        assert_eq!((events.len(), &events[1]["args"]["flops"]), (3, &(2 * 64 * 64 * 64).into()));
    }
}
