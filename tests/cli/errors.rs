//! Bad input gets an error that names its cause and its line.

use crate::sandbox::{NATIVE, Sandbox};

#[test]
fn each_mistake_is_explained() {
    let cases: &[(&str, &[&str])] = &[
        ("ones([2, 3]) + ones([2])", &["add", "[2, 3]", "[2]"]),
        ("ones([2, 3]) @ ones([2, 3])", &["3 columns", "2 rows"]),
        ("constant([[1], [2, 3]])", &["ragged"]),
        ("constant(1, \"flaot32\")", &["float32"]),
        ("constant(1, \"uint8\") + 300", &["300", "uint8"]),
        ("sum(eye(2), #{axsi: 0})", &["axsi", "`axis`"]),
        ("sum(eye(2), 2)", &["axis 2", "rank 2"]),
        ("max(eye(2), 0)", &["reduce_max(t, 0)", "maximum(t, 0)"]),
        ("reshape(eye(2))", &["reshape(t, shape)"]),
        ("sofmax(eye(2))", &["`softmax`"]),
        ("eye(2).shpae", &["unknown property", "`shape`"]),
        ("eye(2)[2]", &["index 2", "extent 2"]),
        ("if eye(2) > 0 { 1 }", &["any(t).item()", "where"]),
        ("[1, 2][argmax([1, 2])]", &["to_i"]),
        ("let x = 2; -x ** 2", &["-(x ** y)", "(-x) ** y"]),
        ("-eye(2).sum() ** 2", &["ambiguous"]),
        ("-2 ** 2", &["ambiguous"]),
        ("placeholder(\"float32\", [-1]).size", &["unknown"]),
        ("let x = placeholder(\"int\", #{name: \"x\"}); x.eval(#{y: 1})", &["placeholder `x`", "`y`"]),
        ("gradients(constant(1), [constant(1)])", &["int32"]),
        ("name_scope(\"a\", |x| x)", &["closure"]),
        ("`${gather(eye(2), variable(7))}`", &["index 7"]),
    ];
    for (code, words) in cases {
        Sandbox::on(NATIVE).eval(code).fails_with(words);
    }
}

#[test]
fn an_error_points_at_its_line_through_imports_and_calls() {
    let sandbox = Sandbox::new();
    sandbox.write("lib/layers.rhai", "fn join(a) {\n    a + ones([5])\n}\n");
    sandbox.write("main.rhai", "import \"lib/layers\" as layers;\n\nlayers::join(ones([2]));\n");
    sandbox.run(&["main.rhai"]).fails_with(&["layers.rhai:2:7", "a + ones([5])", "^", "main.rhai:3"]);
}

#[test]
fn a_closure_that_another_file_calls_keeps_its_own_file() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.rhai", "fn apply(action) { action.call() }");
    sandbox.write(
        "main.rhai",
        "import \"lib\" as lib;\nprint(lib::apply(|| eye(2)).source);\nlib::apply(|| eye(2) + [1, 2, 3]);",
    );
    let output = sandbox.run(&["main.rhai"]);
    output.fails_with(&["main.rhai:3:22"]);
    assert_eq!(output.stdout, "main.rhai:2\n");
}

#[test]
fn a_shape_error_at_run_time_names_the_line_that_built_the_node() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "late.rhai",
        "let x = placeholder(\"float32\", [-1]);\nlet y = x * [1, 2];\nrun(y, [[x, [1, 2, 3]]]);\n",
    );
    sandbox.run(&["late.rhai"]).fails_with(&["mul", "[3]", "built at late.rhai:2", "late.rhai:3"]);
}

#[test]
fn piped_lines_are_counted_apart_from_the_code_before_them() {
    let output = Sandbox::on(NATIVE).run_with_input(&["-i", "-e", "1"], "let a = 1;\nfoo(1)\n");
    output.fails_with(&["<stdin>:2:1", "2 │ foo(1)\n  │ ^^^"]);
}

#[test]
fn an_error_in_showing_a_value_names_only_the_line_that_built_it() {
    let output = Sandbox::on(NATIVE).eval("cholesky([[1, 2], [2, 1]])");
    output.fails_with(&["positive definite"]);
    assert!(output.stderr.ends_with("(built at <input>:1)\n"), "{}", output.stderr);
}
