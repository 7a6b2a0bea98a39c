//! Right answers from every op, on every device.

use crate::sandbox::{NATIVE, Sandbox, all_devices, opencl_devices, project_file, run_everywhere};

#[test]
fn the_core_of_the_language_works() {
    assert!(run_everywhere("tests/scripts/core.rhai", &[]).iter().all(|output| output == "core: ok"));
}

#[test]
fn edge_cases_are_right() {
    assert!(run_everywhere("tests/scripts/edges.rhai", &[]).iter().all(|output| output == "edges: ok"));
}

#[test]
fn long_rows_draws_and_slips_are_right() {
    assert!(run_everywhere("tests/scripts/numbers.rhai", &[]).iter().all(|output| output == "numbers: ok"));
}

#[test]
fn a_layer_warns_once_of_a_weight_that_is_missing_without_being_written_so() {
    let code = "let p = #{scale: 2.0}; let x = constant([1.0, 3.0]);
        layer_norm(x); layer_norm(x, (), 1); x.layer_norm(p.scale, ()).abs(); layer_norm(x, #{bias: ()});
        for i in 0..3 { layer_norm(x, p.scale, p.bais); }
        x.layer_norm((), p.bais, #{epsilon: 0.1});
        batch_norm(x, 0, 1, #{scale: p.scael, bias: ()});";
    let stderr = Sandbox::on(NATIVE).eval(code).stderr;
    let expected = [":3: layer_norm: `bias` is ()", ":4: layer_norm: `bias`", ":5: batch_norm: `scale`"];
    assert_eq!(stderr.lines().count(), expected.len(), "{stderr}");
    assert!(stderr.lines().zip(expected).all(|(line, part)| line.contains(part)), "{stderr}");
}

#[test]
fn state_and_control_work() {
    assert!(run_everywhere("tests/scripts/state.rhai", &[]).iter().all(|output| output == "state: ok"));
}

/// Every other generated file, so that two tests can share the work.
fn agree_with_the_oracles(half: usize) {
    let entries = std::fs::read_dir(project_file("tests/oracle/cases")).unwrap();
    let mut files: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    files.sort();
    assert!(files.len() > 2);
    for file in files.iter().skip(half).step_by(2) {
        let script = format!("tests/oracle/cases/{file}");
        // These would build many kernels on a device, which other tests check in fewer.
        let outputs = match file.starts_with("host_") {
            true => vec![Sandbox::on(NATIVE).run(&[&project_file(&script)]).text()],
            false => run_everywhere(&script, &[]),
        };
        assert!(outputs.iter().all(|output| output.contains("cases")), "{file}: {outputs:?}");
    }
}

#[test]
fn values_and_gradients_agree_with_numpy_and_pytorch_part_1() {
    agree_with_the_oracles(0);
}

#[test]
fn values_and_gradients_agree_with_numpy_and_pytorch_part_2() {
    agree_with_the_oracles(1);
}

#[test]
fn random_graphs_agree_with_the_unfused_host() {
    let script = project_file("tests/scripts/random_graphs.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script, "0", "1000"]).text(), "1000 graphs agree");
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).run(&[&script, "0", "20"]).text(), "20 graphs agree");
    }
}

#[test]
fn kept_values_change_no_result_and_no_gradient() {
    let script = project_file("tests/scripts/random_graphs.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script, "0", "150", "histories"]).text(), "150 histories agree");
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).run(&[&script, "0", "2", "histories"]).text(), "2 histories agree");
    }
}

#[test]
fn kernels_are_right_at_random_shapes() {
    let script = project_file("tests/scripts/random_shapes.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script, "0", "360", "8"]).text(), "360 cases agree");
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).run(&[&script, "0", "24", "4"]).text(), "24 cases agree");
    }
}

#[test]
fn the_special_loops_of_the_host_are_right() {
    let script = project_file("tests/scripts/host_loops.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script]).text(), "host loops: ok");
}

#[test]
fn layers_are_right_with_packed_weights_and_each_activation() {
    let script = project_file("tests/scripts/host_layers.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script]).text(), "host layers: ok");
}

#[test]
fn a_matrix_by_a_vector_is_right_in_any_layout() {
    let code = r#"
        for shape in [[3, 33], [70, 37], [129, 5001], [9001, 70], [2, 3, 45, 64]] {
            let stored = variable(randn(shape, #{seed: 1}));
            for a in [stored, stored["..., 1:, 1:"], einsum("...ij->...ji", [stored]), stored["..., ::-2, :"]] {
                let v = variable(randn([2 * a.shape[-1]], #{seed: 2}))["::-2"];
                let u = variable(randn([a.shape[-2]], #{seed: 3}));
                let wide = cast(a, "float64");
                assert_close(relu(a @ v + 1), relu(sum(wide * v, -1) + 1), #{atol: 2e-4});
                assert_close(u @ a, sum(wide * u[":, None"], -2), #{atol: 2e-4});
            }
        }
        true"#;
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), "true");
}

#[test]
fn a_vector_by_a_wide_matrix_is_right_on_every_device() {
    let code = r#"
        for shape in [[131, 515], [1100, 2050]] {
            let a = variable(randn(shape));
            let v = softmax(variable(randn([shape[0]])));
            let expected = session(#{evaluators: "native"}).run(sum(cast(a, "float64") * v[":, None"], 0) + 1);
            assert_close(v @ a + 1, expected, #{atol: 1e-5});
        }
        true"#;
    for device in all_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "true");
    }
}

#[test]
fn strips_of_a_tensor_give_its_gradient_however_they_cover_it() {
    let code = r#"
        let x = variable(ones([2, 3]));
        let slope = |parts| gradients(add_n(parts.map(|part, at| sum(part) * (at + 1))), [x])[0].to_a();
        print(slope.call(unstack(x, 1) + [x[":, -1"], x]));
        print(slope.call([x[":, 1:"], x[":, :2"]]));
        print(slope.call([x[1], x[":, 0"], x[0..1]]));
        print(gradients(gradients(x[0] ** 3 * x[1], [x])[0], [x])[0].to_a());"#;
    let expected = "[[6.0, 7.0, 12.0], [6.0, 7.0, 12.0]]\n[[2.0, 3.0, 1.0], [2.0, 3.0, 1.0]]\n\
        [[5.0, 3.0, 3.0], [3.0, 1.0, 1.0]]\n[[9.0, 9.0, 9.0], [3.0, 3.0, 3.0]]";
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), expected);
}

#[test]
fn a_convolution_has_second_order_gradients() {
    let code = r#"
        let x = variable(randn([2, 7, 1, 3], #{dtype: "float64"}));
        let w = variable(randn([2, 1, 3, 4], #{dtype: "float64"}));
        let by_slices = x[":, :6:2"] @ w[0][0] + x[":, 1::2"] @ w[1][0];
        let second = |y| { let first = gradients(sin(y), [x, w]); gradients(sum(first[0] ** 2) + sum(first[1] ** 3), [x, w]) };
        let got = second.call(conv2d(x, w, #{strides: [2, 1]}));
        for (expected, i) in second.call(by_slices) { assert_close(got[i], expected, #{rtol: 1e-10}); }
        true"#;
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), "true");
}

#[test]
fn the_device_check_is_clean_and_covers_every_op() {
    // These are computed when they are built, name a device themselves, or print.
    let unchecked = [
        "variable",
        "placeholder",
        "load",
        "rand",
        "randn",
        "randint",
        "permutation",
        "to_device",
        "print_op",
    ];
    let steps = ["minimize", "apply_gradients", "global_variables_initializer"];
    let ops = Sandbox::new().eval(r#"for op in supported_ops("opencl") { print(op); }"#).text();
    for device in all_devices() {
        // The other tests run general kernels.
        let table = Sandbox::on(device).run(&["--check-device", "--kernels", "specialised"]).text();
        for op in ops.lines().filter(|op| !unchecked.contains(op) && !steps.contains(op)) {
            assert!(table.contains(&format!(" {op} ")), "{op} is not checked");
        }
    }
}

#[test]
fn a_seed_gives_the_same_draws_on_every_device() {
    let code = "set_random_seed(7); let u = random_uniform([4]); [u.to_a(), u.to_a(), permutation(9).to_a()]";
    let draws: Vec<String> = all_devices().map(|device| Sandbox::on(device).eval(code).text()).collect();
    assert!(draws.iter().all(|drawn| *drawn == draws[0]), "{draws:?}");
}

#[test]
fn draws_have_their_distributions_moments() {
    let code = r#"
        set_random_seed(1);
        let moments = |t| [mean(t), std(t), mean(((t - mean(t)) / std(t)) ** 4)].run();
        let close = #{atol: 0.02, rtol: 0.0};
        assert_close(moments.call(random_uniform([1000000], #{min: 2, max: 4})), [3.0, 0.57735, 1.8], close);
        assert_close(moments.call(random_normal([1000000], #{mean: 1, stddev: 2})), [1.0, 2.0, 3.0], close);
        assert_close(moments.call(truncated_normal([1000000])), [0.0, 0.87963, 2.36554], close);
        assert_close(mean(dropout(ones([1000000]), 0.25) == 0), 0.25, close);
        let u = random_uniform([3]);
        u.to_a() != u.to_a()"#;
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), "true");
}

#[test]
fn sums_stay_accurate_past_two_to_the_24_terms_along_any_axis() {
    let code = "let n = 20000001; let t = variable(fill([n, 2], 0.1));
        assert_close([sum(t, 0)[1], sum(transpose(t), 1)[0], sum(t) / 2, mean(t) * n], n * 0.1, #{rtol: 1e-4});
        assert_close(cumsum(t[\":, 0\"], 0)[-1], n * 0.1, #{rtol: 1e-3}); true";
    for device in all_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "true");
    }
}

#[test]
fn native_results_do_not_depend_on_the_number_of_threads() {
    let code = "let t = randn([700, 3001], #{seed: 1}); [sum(t), sum(t, 0)[5], variance(t)].run()";
    let on_threads = |count| Sandbox::on(NATIVE).run(&["--threads", count, "-e", code]).text();
    assert_eq!(on_threads("1"), on_threads("5"));
}

#[test]
fn a_check_of_a_reduction_sees_only_rows_that_exist() {
    let code = "let s = variable(arange(900.).reshape(3, 300));
        run([s[0, s[1].argmax()], check_numerics(reduce_max(s, 1)), s[0][argmin(s, 1)]])";
    for device in all_devices() {
        for form in ["general", "specialised"] {
            let output = Sandbox::on(device).run(&["--kernels", form, "-e", code]).text();
            assert_eq!(output, "[299.0, [299.0, 599.0, 899.0], [0.0, 0.0, 0.0]]", "{device} {form}");
        }
    }
}
