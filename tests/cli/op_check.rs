//! `check_op` finds the faults that kernels have, and none in kernels that are right.

use crate::sandbox::{Sandbox, opencl_devices};

/// One kernel for all the faults, since each build takes a while. `fault` picks one.
const FAULTY: &str = r#"let definition = #{
    kernel: `kernel void k(global const float *x, int fault, global float *y, int count) {
        const int i = get_global_id(0);
        if (i >= count + (fault == 1 ? 2 : 0) || (fault == 2 && i > 69)) return;
        float value = x[i] * x[i];
        if (fault == 3 && i == 40) value += 0.01f;
        if (fault == 4) value += y[i];
        if (fault == 5) value += 1e-3f * (x[i + 1] > 100);
        if (fault == 6 && get_local_size(0) == 1) value = 0;
        if (fault == 7) y[-1] = 0;
        y[i] = value;
    }`,
    args: |x, fault| [x.size],
    padded: true,
    fallback: |x, fault| x * x,
    gradient: |g, x, fault| [2 * x * g, ()],
};
let x = constant(arange(74).reshape([2, 37]).cast("float32").eval());
fn verdict(definition, inputs) {
    register_op("k", definition);
    try { check_op("k", inputs); } catch (error) { return `${error}`; }
    "passed"
}
"#;

#[track_caller]
fn assert_reports(code: &str, expected: &[&[&str]]) {
    for device in opencl_devices() {
        let output =
            Sandbox::new().eval(&format!(r#"{FAULTY} with_device("{device}", || {{ {code} }});"#)).text();
        let reports: Vec<&str> = output.split("=> ").skip(1).collect();
        assert_eq!(reports.len(), expected.len(), "{output}");
        for (report, words) in reports.iter().zip(expected) {
            assert!(words.iter().all(|word| report.contains(word)), "no {words:?} in:\n{report}");
        }
    }
}

#[test]
fn an_overflow_that_the_fallback_shares_is_a_fault_and_a_wrong_closure_is_named() {
    let code = r#"let huge = [constant([1.0, 1e20]), 0];
        definition.fallback = |x, fault| x * x / 1e10;
        definition.kernel.replace("x[i] * x[i];", "x[i] * x[i] / 1e10f;");
        print(`=> ${verdict(definition, huge)}`);
        definition.args = |x| [x.size];
        print(`=> ${verdict(definition, huge)}`);"#;
    assert_reports(
        code,
        &[&["is inf at [1], but the fallback gives 1"], &["`args`", "has 1, and is called with 2"]],
    );
}

#[test]
fn each_fault_of_a_kernel_is_named_with_its_element() {
    let code = r#"let x = with_device("/cpu:0", || (x / 64).eval());
        for fault in 0..8 { print(`=> ${verdict(definition, [x, fault])}`); }
        definition.remove("fallback");
        for fault in [0, 2, 6] { print(`=> ${verdict(definition, [x, fault])}`); }"#;
    assert_reports(
        code,
        &[
            &["passed"],
            &["writes past the end of output 0 (`y`), which has 74 elements", "from 74 to 75"],
            &["never writes output 0 (`y`) at [1, 33]; 4 of its 74", "`k` (<input>:2)"],
            &["output 0 (`y`) is 0.400625 at [1, 3], but the fallback gives 0.390625; 1 of its 74"],
            &["is nan at [0, 0]", "reads output 0 (`y`) where it has not written it", "`zeroed`"],
            &["at [1, 36]", "reads outside input 0 (`x`)"],
            &["is 0.0 at [0, 1]", "depends on the launch", "the local size [1, 1, 1]"],
            &["writes before the start of output 0", "element -1"],
            &["passed"],
            &["never writes"],
            &["its first launch gave", "depends on the launch"],
        ],
    );
}

#[test]
fn a_wrong_gradient_is_found_with_or_without_a_fallback() {
    let code = r#"let last = with_device("/cpu:0", || (x == 50).cast("float32").eval());
        let factor = 0.0 * last;
        definition.gradient = |g, x, fault| [(2 + factor) * x * g, ()];
        for change in [0.0 * last, 0.1 * last] {
            factor = with_device("/cpu:0", || identity(change).eval());
            print(`=> ${verdict(definition, [x, 0])}`);
        }
        definition.remove("fallback");
        factor = last * 0 + 0.1;
        print(`=> ${verdict(definition, [x, 0])}`);"#;
    let wrong = "the gradient for input 0 (`x`) is";
    assert_reports(
        code,
        &[&["passed"], &[wrong, "at [1, 13], but finite differences give", "1 of the"], &[wrong]],
    );
}

#[test]
fn rounding_kinks_and_sums_that_cancel_raise_no_alarm() {
    let code = r#"let kernel = `kernel void k(global const half *x, global half *y, global float *total, int count) {
            float sum = 0;
            for (int i = 0; i < count; i++) {
                const float value = vload_half(i, x);
                vstore_half(fmax(value, 0.0f) + tanh(3 * value), i, y);
                sum += value * 1.1f;
            }
            *total = sum;
        }`;
        let definition = #{
            kernel: kernel, global: 1, local: 1, args: |x| [x.size], output: |x| [x, #{shape: [], dtype: "float32"}],
            fallback: |x| [relu(x) + tanh(3 * x), sum(x * 1.1)],
            gradient: |g, x| with_device("/cpu:0", || [g[0] * ((x > 0) + 3 * (1 - tanh(3 * x) ** 2)) + g[1] * 1.1]),
        };
        let inputs = with_device("/cpu:0", || {
            let half = sort(randn([500], #{seed: 1}) * 30);
            [concat([half, -half], 0), linspace(-2, 2, 9)].map(|x| x.cast("float16").eval())
        });
        for round in 0..2 {
            for x in inputs { print(`=> ${verdict(definition, [x])}`); }
            definition.remove("fallback");
        }"#;
    assert_reports(code, &[&["passed"] as &[&str]; 4]);
}

#[test]
fn a_check_without_a_device_is_an_error() {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("").display().to_string();
    let code = format!(r#"{FAULTY} register_op("k", definition); check_op("k", [x, 0])"#);
    if cfg!(target_os = "linux") {
        sandbox.with("OCL_ICD_VENDORS", &folder).eval(&code).fails_with(&["no OpenCL device"]);
    }
}
