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

#[test]
fn a_profile_is_sorted_groups_equal_layers_and_fits_a_screen() {
    // Twelve equal layers, and thirty sums of different sizes.
    let setup =
        "let w = variable(eye(200)); let y = variable(eye(200)); for layer in 0..12 { y = tanh(y @ w); }
        let loss = mean(y); for n in 3..33 { loss += max(w[`:${n}`] * n); }\n";
    let sandbox = Sandbox::on(NATIVE);
    let rows = |text: &str| -> Vec<Vec<String>> {
        let rows = text.lines().filter(|line| line.starts_with('│')).skip(1);
        rows.map(|row| row.split(['│', '┆']).map(|cell| cell.trim().into()).collect()).collect()
    };
    let short = sandbox.pipe(&format!("{setup}:profile loss")).text();
    assert!(short.lines().count() < 24 && short.contains("--all") && short.contains("compiling"), "{short}");
    assert!(rows(&short).iter().any(|row| row[1].ends_with("(matmul)") && row[3] == "12"), "{short}");

    let all = sandbox.pipe(&format!("{setup}:profile --all loss")).text();
    let shares: Vec<u32> =
        rows(&all).iter().map(|row| row[5].trim_end_matches('%').parse().unwrap()).collect();
    assert!(shares.len() > 30 && shares.is_sorted_by(|a, b| a >= b) && !all.contains("--all"), "{all}");
    sandbox.eval(":profile --all").fails_with(&["EXPR"]);

    for command in ["profile", "time", "kernels", "tune"] {
        let output = sandbox
            .pipe(&format!("let w = variable([1.0]);\n:{command} sgd(0.1).minimize(sum(w * w))\nw[0]"));
        assert_eq!(output.stderr, "");
        assert!(output.text().ends_with("\n1.0"));
    }
}

#[test]
fn ans_is_the_last_value_unless_the_user_has_the_name() {
    assert_eq!(Sandbox::new().pipe("6 * 7;\nlet a = 1;\nans + a\nlet ans = 5;\n9;\nans").text(), "43\n5");
}

#[test]
fn habits_from_numpy_get_the_right_spelling() {
    for (code, spelling) in [
        ("sum(eye(2), axis=1, keepdims=True)", "#{axis: 1, keepdims: true}"),
        ("zeros((2, 3))", "[2, 3]"),
        ("1 # one", "//"),
        ("np.zeros(3)", "no prefix"),
        ("constant(True)", "`true`"),
        ("x = eye(2)", "`let`"),
        ("eye(2).astype(int32)", "string"),
        ("let a, b = eye(2);", "let [a, b]"),
        ("\"{:.2f}\".format(1.5)", "${x:.3f}"),
        ("eye(2).var()", "`variance`"),
        ("vdot([1], [2])", "vecdot(a, b)"),
        ("eye(2).sum({axis: 0})", "#{axis: 0}"),
        ("zeros([2], 'int32')", "double quotes"),
        ("~(eye(2) > 0)", "`!`"),
        ("[1, 2] * 2", "constant("),
        ("let f = |x| x; f(3)", "`f.call(…)`"),
        ("let f = |x| x; let g = || f; f(3)", "`f.call(…)`"),
        ("for i in 0..int(2.5) {}", "to_i(x)"),
        ("10 ** -3", "10.0 ** -3"),
        ("2j * 3", "complex(0, 1)"),
        ("print(f\"{1}\")", "backticks"),
        ("\"%d\" % 1", "backticks"),
        ("true and false", "`&&`"),
        ("where([true])", "nonzero(mask)"),
        ("ones(2).push(1)", "hstack("),
        ("gradient([1, 2], 0.1)", "diff(y) / diff(x)"),
        ("nanmedian([1])", "!isnan(t)"),
        ("savefig(\"a.png\")", "file:"),
        ("placeholder(\"int32\", [-1]).shape[0] * 2", "shape_of"),
    ] {
        Sandbox::new().eval(code).fails_with(&[spelling]);
    }
}

#[test]
fn a_shape_error_says_where_each_operand_was_built() {
    for formula in ["a + b", "a @ b", "concat([a, b], 0)"] {
        let output = Sandbox::new().pipe(&format!("let a = ones([2, 3]);\nlet b = eye(4);\n{formula}"));
        output.fails_with(&["[2, 3], was built at <stdin>:1", "[4, 4], was built at <stdin>:2", "<stdin>:3"]);
    }
}

#[test]
fn a_huge_tensor_is_printed_without_being_fetched() {
    for device in opencl_devices() {
        let output = Sandbox::on(device).pipe("arange(3000000)\nstats().bytes_to_host < 1000").text();
        assert_eq!(output, "[      0       1       2 ... 2999997 2999998 2999999]\ntrue");
    }
}

#[test]
fn completions_and_the_manual_page_come_from_the_options() {
    assert!(Sandbox::new().run(&["--completions", "bash"]).text().contains("--check-device"));
    assert!(Sandbox::new().run(&["--man-page"]).text().contains(r"\-\-check\-device"));
}
