//! Loops and branches in the graph, and `recompute`. `oracle/control_flow.py` has their values from PyTorch.

use crate::sandbox::{NATIVE, Sandbox, opencl_devices, project_file};

fn run_script(device: &str, name: &str, args: &[&str]) {
    let script = project_file(&format!("tests/scripts/{name}.rhai"));
    let output = Sandbox::on(device).run(&[&[script.as_str()], args].concat());
    assert_eq!((output.stdout.trim(), output.stderr.as_str()), ("done", ""), "{name} {args:?}");
}

fn number(code: &str) -> f64 {
    Sandbox::on(NATIVE).eval(code).text().parse().unwrap()
}

#[test]
fn states_variables_draws_and_errors_are_right() {
    run_script(NATIVE, "control_flow", &[]);
}

#[test]
fn a_scan_is_its_unrolled_loop() {
    run_script(NATIVE, "scans", &["3"]);
    run_script(NATIVE, "scans", &["12"]);
}

#[test]
fn a_device_runs_loops_that_stack_and_grow() {
    let code = r#"let w = variable(0.5 * eye(8));
        let [h, states] = scan(|h, x| { let next = h @ w + x; [next, next] }, zeros([2, 8]), ones([3, 2, 8]));
        assert_close(states[:, 1, 7], [1.0, 1.5, 1.75]);
        assert_close(gradients(h, [w])[0], full([8, 8], 4.0));
        let rate = variable(1.01);
        assert_close(gradients(while_loop(|x| x < 2, |x| x * rate, 1.0), [rate])[0], 70 * 1.01 ** 69, #{rtol: 1e-4});
        stats().opencl_launches > 140"#;
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "true");
    }
}

#[test]
fn a_body_is_planned_once_however_often_it_runs() {
    let plans = |rounds: usize| {
        number(&format!(
            "let w = variable(randn([40, 40]) * 0.1);
            let last = scan(|h, i| [cond(i % 3 == 0, || tanh(h @ w), || h * 0.5), ()], ones([8, 40]), {rounds})[0];
            let step = sgd(0.1).minimize(sum(last));
            for i in 0..3 {{ run(step); }}
            stats().plans_built"
        ))
    };
    assert_eq!(plans(7), plans(301));
}

#[test]
fn print_op_prints_once_for_each_time_that_it_is_computed() {
    let code = r#"let x = placeholder("float32", [], #{name: "x"});
        let shown = print_op(x * 2, "twice:");
        let y = cond(shown > 0, || print_op(shown, "up"), || check_numerics(shown));
        for value in [1, -1, 2] { run(y, #{x: value}); }
        let total = scan(|total, i| [print_op(total * x + 1), ()], 0.0, 3)[0];
        run([total, gradients(total, [x])[0]], #{x: 2});"#;
    let expected = "twice: 2.0\nup 2.0\ntwice: -2.0\ntwice: 4.0\nup 4.0\n1.0\n3.0\n7.0\n[7.0, 5.0]";
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), expected);
}

#[test]
fn reading_one_result_keeps_the_others() {
    let code = "let [last, all] = scan(|h, i| [sin(h), h], ones([3]), 5);
        last.eval();
        let plans = stats().plans_built;
        all.eval();
        stats().plans_built - plans";
    assert_eq!(number(code), 0.0);
}

#[test]
fn an_update_from_outside_the_closure_gets_a_warning() {
    let code = "let v = variable(0); let bump = v.assign_add(1);
        run(while_loop(|i| i < 5, |i| control_dependencies([bump], || i + 1), 0));
        v";
    let output = Sandbox::on(NATIVE).eval(code);
    assert_eq!(output.stdout.trim(), "1");
    assert!(
        output.stderr.contains(":2: `assign_add` was built outside the loop's closure"),
        "{}",
        output.stderr
    );
}

#[test]
fn an_error_in_a_round_names_its_line() {
    let code = "let table = arange(20);\nscan(|total, i| {\n    [total + table[2 * i], ()]\n}, 0, 30)[0]";
    Sandbox::on(NATIVE).eval(code).fails_with(&["index 20 is out of range", ":3"]);
}

#[test]
fn recompute_stores_little_but_each_blocks_input() {
    let peak = |device: &str, wrapper: &str| -> f64 {
        let code = format!(
            "let x = variable(ones([2048, 8]), #{{trainable: false}});
            let weights = [];
            for layer in 0..12 {{
                let [up, down] = [[8, 64], [64, 8]].map(|shape| variable(full(shape, 0.01)));
                weights += [up, down];
                let input = x;
                x = {wrapper}(|| input + tanh(input @ up) @ down);
            }}
            run(add_n(gradients(mean(x), weights).map(|gradient| sum(square(gradient)))));
            stats().peak_device_bytes"
        );
        Sandbox::on(device).eval(&code).text().parse().unwrap()
    };
    for device in opencl_devices().take(1) {
        let [recomputed, stored] = ["recompute", "call"].map(|wrapper| peak(device, wrapper));
        assert!(recomputed < stored / 3.0, "{recomputed} against {stored}");
    }
}
