//! Piped input and `:` commands.

use crate::sandbox::Sandbox;

#[test]
fn piped_lines_keep_their_state_and_continue_when_unfinished() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.rhai", "fn one() { 1 }");
    let lines = "import \"lib\" as lib;\nfn twice(x) {\n  x * 2\n}\nlet t = constant([1,\n 2]);\nt;\n/* a\n comment */\n\
                 twice(t) +\n lib::one()\n`a\nb`\n:quit\nnever";
    assert_eq!(sandbox.pipe(lines).text(), "[3 5]\na\nb");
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
