//! Saving memory changes no result, and a run that finds no memory says so and changes nothing.

use crate::mock_driver::mock;
use crate::sandbox::{NATIVE, Output, Sandbox, opencl_devices, project_file};

#[test]
fn recomputed_values_and_merged_sums_agree_with_float64() {
    let script = project_file("tests/scripts/recomputing.rhai");
    Sandbox::on(NATIVE).run(&[&script]).text();
    // A device's compiler is slow, and one case gives it kernels of each kind.
    for device in opencl_devices() {
        Sandbox::on(NATIVE).run(&[&script, device, "1"]).text();
    }
}

/// The last layer's check of its length moves before the first layer's update.
#[test]
fn a_late_check_does_not_widen_every_layers_weights_at_once() {
    let code = r#"let start = placeholder("int32", [], #{name: "start"});
        let x = ones([16, 1024]);
        for layer in 0..12 {
            let cache = variable(zeros([32, 16]));
            let keys = assign(cache, update_slice(cache, x[:, :16], [start, 0]));
            let mixed = attention(x[:, :16], keys, keys, #{causal: true, length: start + 16});
            x = (x + mixed[:, :1]) @ variable(ones([1024, 1024], "bfloat16")).T;
        }
        run(x, #{start: 0});
        print(stats().peak_device_bytes - stats().device_bytes < (24 << 20));"#;
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "true");
    }
}

/// Each tensor fits, but not all that the gradient needs at once. The counter's assignment comes first.
fn run_out_of_memory(side: usize, run: impl Fn(&str) -> Output) {
    let code = format!(
        r#"let w = variable(ones([2, 2]));
        let steps = variable(0);
        let x = broadcast_to(w[0], [{side}, 2]);
        for layer in 0..40 {{ x = x @ w; }}
        try {{ run([steps.assign_add(1), sgd(1.0).minimize(sum(x))]); }} catch (error) {{ print(error); }}
        print([steps.to_a(), w.to_a()]);
        run([steps.assign_add(1), w.assign(w * 2)]);
        [steps.to_a(), w.to_a()]"#
    );
    let text = run(&code).text();
    for words in ["matmul: ", "out of memory", "; step ", ") writes ", ":4"] {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
    let written: usize = text.split(") writes ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(written >= side * 2 * 4, "{text}");
    assert!(text.ends_with("[0, [[1.0, 1.0], [1.0, 1.0]]]\n[1, [[2.0, 2.0], [2.0, 2.0]]]"), "{text}");
}

#[test]
fn a_full_device_names_the_step_and_changes_no_variable() {
    // The first is found by our own count, and the second by the driver, at a launch.
    for limit in ["memory=100000000", "free=100000000"] {
        let Some(sandbox) = mock(&format!("gpu discrete {limit}")) else { return };
        run_out_of_memory(1 << 20, |code| sandbox.run(&["--device", "/gpu:0", "-e", code]));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_host_names_the_step_and_changes_no_variable() {
    let sandbox = Sandbox::on(NATIVE);
    run_out_of_memory(1 << 22, |code| sandbox.run_under("ulimit -v 800000", &["-e", code]));
}

#[test]
fn the_gradient_of_a_loss_takes_the_place_of_huge_logits() {
    // All 2^15 classes are equally likely, and each row has the first.
    let code = r#"
        let w = variable(zeros([8, 1 << 15]));
        let x = placeholder("float32", [1024, 8], #{name: "x"});
        let loss = sum(sparse_softmax_cross_entropy(x @ w, variable(zeros([1024], "int32"))));
        let step = gradients(loss, [w])[0];
        let gradient;
        for round in 0..5 { gradient = run(step, #{x: ones([1024, 8])}); }
        [gradient[7, 0], gradient[7, 1], gradient[0, -1], stats().peak_device_bytes >> 27]"#;
    for device in opencl_devices() {
        // The tuner steps in after a few runs of a specialised kernel, and must take no scratch logits.
        let sandbox = Sandbox::on(device).with("TENSORSH_KERNELS", "specialised");
        assert_eq!(sandbox.eval(code).text(), "[-1023.96875, 0.03125, 0.03125, 1]");
    }
}
