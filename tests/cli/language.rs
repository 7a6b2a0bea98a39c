//! What the language's own constructs do with tensors and with plain values.

use crate::sandbox::{NATIVE, Sandbox};

#[track_caller]
fn gives(cases: &[(&str, &str)]) {
    for (code, expected) in cases {
        assert_eq!(Sandbox::on(NATIVE).eval(code).text(), *expected, "{code}");
    }
}

#[test]
fn tensors_print_their_values_or_say_why_not() {
    gives(&[
        ("constant([[1.5, 2], [3, 40]])", "[[ 1.5  2. ]\n [ 3.  40. ]]"),
        ("`${constant(0.1)} ${[arange(2)]}`", "0.1 [[0, 1]]"),
        (
            "constant([true, false]).inspect()",
            "CLBuffer(name: Const shape: [2] data_type: boolean, cl_allocated: unallocated) -> raw: [1, 0]",
        ),
        (
            r#"placeholder("float32", [-1], #{name: "x"}) * 2.0"#,
            "Tensor(name: mul, shape: [?], dtype: float32) = (x * 2.0)\nit needs a feed: t.eval(#{x: …})",
        ),
        ("let v = variable(1); let text = `${v.assign(2)}`; v", "1"),
    ]);
}

#[test]
fn names_and_formulas_show_what_was_written() {
    gives(&[
        (
            "let a = constant([1.0]); [softmax(a).name, (a + 1).name, (a + 1).name, exp(a).name]",
            r#"["softmax", "add", "add_1", "exp"]"#,
        ),
        (
            r#"let a = constant(1, #{name: "a"}); let b = constant(2, #{name: "a"}); [b.name, b.given_name]"#,
            r#"["a_1", "a"]"#,
        ),
        (
            "let a = constant([1, 2]); let f = -sum(a * 2); [f.to_math(), f.to_math(true), f.to_math(true, 2)]",
            r#"["-sum(([1, 2] * 2))", "-sum((Const * 2))", "-sum(mul)"]"#,
        ),
        (
            r#"[placeholder("int", [-1, 2]).shape, placeholder("int").shape, shape([[1, 2]])]"#,
            "[[(), 2], (), [1, 2]]",
        ),
    ]);
}

#[test]
fn indexing_reads_and_rebinds() {
    gives(&[
        (
            "let t = arange(6); [t[-1], t[1..3], t[4..=9], t[[0, -2]], t[t > 3], t[\"::-2\"]]",
            "[5, [1, 2], [4, 5], [0, 4], [4, 5], [5, 3, 1]]",
        ),
        (
            "let t = zeros([2, 2], \"int\"); let old = t; t[0][1] = 5; t[1] += 1; [t, old]",
            "[[[0, 5], [1, 1]], [[0, 0], [0, 0]]]",
        ),
        ("let t = arange(4); t[[1, 1]] = [7, 8]; t[t == 3] = -1; t", "[ 0  8  2 -1]"),
        (
            "let v = variable([[1, 2]]); [v[0].eval(), v[0].name.contains(\"index\"), v[0].shape.len()]",
            "[[1, 2], true, 1]",
        ),
        ("let total = 0; for row in constant([[1], [2]]) { total += row; } total", "[3]"),
        ("let a = [1, 2]; a = a + constant([1, 1]); a", "[2 3]"),
        ("eye(2) @ -eye(2)[0]", "[-1.  0.]"),
    ]);
}

#[test]
fn plain_values_take_the_tensors_dtype() {
    gives(&[
        (
            r#"[(constant(1, "uint8") + 2).dtype, (constant(true) + 1).dtype, (constant(1) * 0.5).dtype]"#,
            r#"["uint8", "int32", "float32"]"#,
        ),
        (
            r#"[constant(255, "uint8") + 1, constant(1, "uint8") < 300, constant(1, "uint64") > -1]"#,
            "[0, true, true]",
        ),
        (r#"constant(1, "int64") + 9007199254740992"#, "9007199254740993"),
    ]);
}

#[test]
fn plain_numbers_are_repaired_and_stay_plain() {
    gives(&[
        ("[pow(10, -3), pow(2, 3), exp(1) == exp(1.0), sign(nan), sign(-0.5)]", "[0.001, 8, true, NaN, -1]"),
        (
            "[1e-20 == 0.0, 1 < inf, nan == nan, 9007199254740993 > 9007199254740992.0]",
            "[false, true, false, true]",
        ),
        (
            "[sqrt(64), log(1), floor_div(-7, 2), max(1, 2), round(2.5), relu(-1), maximum(1, 0.1)]",
            "[8.0, 0.0, -4, 2, 3.0, 0, 1.0]",
        ),
        (
            "fn f() { inf } let g = || -inf; [f(), g.call(), (-2) ** 2, -(2 ** 2), 2.0 ** -1]",
            "[inf, -inf, 4, -4, 0.5]",
        ),
        (
            "let a = [3, 1]; a.sort(); [a, \"a b\".split(\" \"), constant(1) == ()]",
            r#"[[1, 3], ["a", "b"], false]"#,
        ),
    ]);
}

#[test]
fn a_dropped_remainder_warns_once_for_its_line() {
    let output = Sandbox::new().eval("let n = 0;\nfor i in 0..3 { n += 7 / 2; }\nn + 8 / 2");
    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    assert!(
        [":2:", "7.0 / 2", "floor_div"].iter().all(|word| output.stderr.contains(word)),
        "{}",
        output.stderr
    );
    assert_eq!(output.text(), "13");
}

#[test]
fn a_feed_for_a_variable_warns_once() {
    let output =
        Sandbox::new().eval(r#"let w = variable(1, #{name: "w"}); [5, 6].map(|x| run(w * 2, #{w: x}))"#);
    assert_eq!((output.stderr.matches("variable `w`").count(), output.text().as_str()), (1, "[2, 2]"));
}

#[test]
fn effects_that_never_run_warn() {
    for effect in ["v.assign(2.0)", "sgd(0.1).minimize(v)", "assert_equal(v, 2)"] {
        let warnings =
            |code: String| Sandbox::new().eval(&format!("let v = variable(1.0); {code}; ()")).stderr;
        assert!(warnings(effect.into()).contains("never run"), "{effect}");
        assert!(!warnings(format!("run({effect})")).contains("never run"), "{effect}");
    }
}

#[test]
fn a_step_that_the_prompt_hides_warns_at_once_and_only_once() {
    let lines =
        "let w = variable(1.0);\nsgd(0.25).minimize(w * w);\neprint(\"next\");\n1\nw.assign(2.0)\nrun(ans)";
    let stderr = Sandbox::on(NATIVE).pipe(lines).stderr;
    assert!(stderr.matches("never run").count() == 1 && stderr.ends_with("next\n"), "{stderr}");
}

#[test]
fn a_closure_can_be_called_outside_the_module_that_made_it() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write(
        "layers.rhai",
        "fn twice(x) { 2 * x } fn dense(w) { |x| twice(x * w) } fn counter() { #{n: 0, up: || this.n += 1} }",
    );
    let code = r#"import "layers" as layers; let layer = layers::dense(3); let counter = layers::counter();
        counter.up(); counter.up(); [layer.call(1), [2].map(layer), counter.n]"#;
    assert_eq!(sandbox.eval(code).text(), "[6, [12], 2]");
}

#[test]
fn sorting_a_plain_array_warns_only_where_a_copy_was_meant() {
    let run =
        |code: &str| Sandbox::new().eval(&format!("let a = [3, 1, 2]; let m = #{{rows: [a]}};\n{code}"));
    for code in [
        "sort([3, 1, 2])",
        "[3, 1, 2].sort()",
        "let b = sort(a);",
        "print(a.sort(|x, y| y - x))",
        "m.keys().sort();",
        "sort(m.rows[0]);",
        "m.rows.map(|row| sort(row))",
    ] {
        let warning = run(code).stderr;
        assert!(warning.contains(":2: `sort` sorts a plain array in place"), "{code}: {warning}");
    }
    for code in [
        "a.sort(); a",
        "sort(a); a",
        "if true { a.sort(|x, y| x - y) } a",
        "m.rows[0].sort(); m.rows[0]",
        "m.rows.for_each(|| this.sort()); m.rows[0]",
        "let tidy = || a.sort(); tidy.call(); a",
        "fn sorted(x) { x.sort(); x } sorted(a)",
        "sort(constant(a)).to_a()",
        "order(a)",
    ] {
        let output = run(code);
        assert_eq!((&*output.stdout, &*output.stderr), ("[1, 2, 3]\n", ""), "{code}");
    }
}
