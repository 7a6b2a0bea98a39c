//! Ops that users write in OpenCL C.

use crate::mock_driver::mock;
use crate::sandbox::{NATIVE, Sandbox, all_devices, opencl_devices};

const AXPY: &str = r#"register_op("axpy", #{
    kernel: `kernel void axpy(global const float *x, float a, global const float *y, global float *z) {
        const size_t i = get_global_id(0);
        z[i] = a * x[i] + y[i];
    }`,
    fallback: |x, a, y| a * x + y,
});
"#;

#[test]
fn an_op_runs_and_differentiates_alike_as_kernel_and_as_fallback() {
    let code = r#"let x = placeholder("float32", [-1], #{name: "x"}); let a = variable(2.0);
        let z = call_op("axpy", [x * 1, a + 1, x]);
        [run([sum(z), gradients(z, [a])[0]], #{x: [1, 2, 3]}), z.eval(#{x: [5]}), z.eval(#{x: []}), z.name, z.device]"#;
    for device in all_devices() {
        assert_eq!(
            Sandbox::on(device).eval(&[AXPY, code].concat()).text(),
            format!(r#"[[24.0, 6.0], [20.0], [], "axpy", "{device}"]"#)
        );
    }
}

#[test]
fn a_new_scalar_needs_no_new_plan_or_kernel() {
    let code = r#"let x = ones([4]).eval(); call_op("axpy", [x, 0.5, x]).eval(); let before = stats();
        let last = (); for i in 0..5 { last = call_op("axpy", [x, i * 1.0, x]).eval(); }
        [stats().plans_built - before.plans_built, stats().kernels_compiled - before.kernels_compiled, last]"#;
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).eval(&[AXPY, code].concat()).text(), "[0, 0, [5.0, 5.0, 5.0, 5.0]]");
    }
}

#[test]
fn several_outputs_come_from_one_launch_of_a_kernel_in_a_file() {
    let kernel = "kernel void tally(global const int *x, int bins, global int *counts, global float *halves) {\n\
                  atomic_inc(counts + x[get_global_id(0)] % bins);\n halves[get_global_id(0)] = x[get_global_id(0)] / 2.0f; }";
    let code = r#"register_op("tally", #{file: "tally.cl", zeroed: true, global: |x, bins| x.size,
            output: |x, bins| [#{shape: [bins]}, #{dtype: "float32"}]});
        let both = call_op("tally", [[0, 1, 3, 4, 6], 3]);
        [run(both), run(both)[0], stats().opencl_launches, "tally" in supported_ops("native")]"#;
    // No device is named: without a fallback, even small work goes to OpenCL.
    if opencl_devices().next().is_some() {
        let sandbox = Sandbox::new();
        sandbox.write("tally.cl", kernel);
        assert_eq!(
            sandbox.eval(code).text(),
            "[[[3, 2, 0], [0.0, 0.5, 1.5, 2.0, 3.0]], [3, 2, 0], 1, false]"
        );
    }
}

#[test]
fn a_wrong_argument_list_is_an_error_before_any_launch() {
    let cases: &[(&str, &[&str])] = &[
        (r#"call_op("axpy", [ones([2]), 1.0])"#, &["would get 2 inputs", "global const float *y"]),
        (r#"call_op("axpy", [arange(2), 1.0, ones([2])])"#, &["global const float *x", "int32"]),
        (r#"call_op("axpy", [ones([2]), ones([2]), ones([2])])"#, &["float a", "[2]"]),
        (r#"call_op("axpi", [])"#, &["`axpy`"]),
        (r#"register_op("k", #{kernel: "void k() {}"})"#, &["__kernel"]),
        (
            r#"register_op("k", #{kernel: "kernel void k(global float *x, global float *y) {}"}); let v = variable([1.0]);
            gradients(call_op("k", [v]), [v])"#,
            &["no gradient"],
        ),
    ];
    for (code, words) in cases {
        Sandbox::on(NATIVE).eval(&[AXPY, code].concat()).fails_with(words);
    }
}

#[test]
fn a_build_error_quotes_the_users_line_in_the_script_or_a_header() {
    let script = "let helper = `float f() {\n  return first; }`;\n\
                  register_op(\"k\", #{options: \"-I lib\", kernel: `${helper}\n#include <h.cl>\n\
                  kernel void k(global const float *x, global float *y) {\n\ty[0] = third; }`});\n\
                  call_op(\"k\", [ones([1])]).eval();";
    for device in opencl_devices() {
        let sandbox = Sandbox::on(device);
        sandbox.write("my ops/broken.rhai", script);
        sandbox.write("my ops/lib/h.cl", "\u{feff}#include \"h.cl\"\r\nfloat g() { return second; }");
        sandbox.run(&["my ops/broken.rhai"]).fails_with(&[
            "my ops/broken.rhai:2:10: error:",
            "my ops/lib/h.cl:2:20: error:",
            "my ops/broken.rhai:6:9: error:",
            "\n    y[0] = third; }\n           ^\n3 errors",
        ]);
    }
}

#[test]
fn options_and_headers_are_part_of_what_identifies_a_kernel() {
    let code = r#"let kernel = `#include "k.h"
        kernel void k(T a, global T *y) { y[0] = A * B + a; }`;
        [2, 3].map(|a| {
            register_op("k", #{kernel: kernel, options: ["-DT=int\n", `-D A=${a}`], output: zeros([1], "int")});
            call_op("k", [1]).to_a()[0]
        })"#;
    for device in opencl_devices() {
        let sandbox = Sandbox::on(device);
        for (header, expected) in [("#define B 10", "[21, 31]"), ("#define B 100", "[201, 301]")] {
            sandbox.write("k.h", header);
            assert_eq!(sandbox.run(&["--tune", "rapid", "-e", code]).text(), expected);
        }
        assert_eq!(
            sandbox.read("config/tensorsh/lws.csv").lines().filter(|row| row.starts_with("k_")).count(),
            4
        );
    }
    for (options, cause) in
        [(r#""-DA=\x00""#, "the character"), (r#"`-I "a`"#, "quote"), (r#""-w -D""#, "needs a value")]
    {
        let code = format!(
            r#"register_op("k", #{{kernel: "kernel void k(global int *y) {{}}", options: {options}}})"#
        );
        Sandbox::on(NATIVE).eval(&code).fails_with(&["`options`", cause]);
    }
}

/// Each element becomes the local size, by way of the ends of both arguments.
const STAGED: &str = r#"fn staged(lengths) {
    register_op("k", #{local_memory: lengths, output: zeros([256], "int"), kernel: `
        kernel void k(local int4 *wide, global int *y, local char *narrow) {
            wide[get_local_id(0)] = 1;
            narrow[get_local_id(0)] = 1;
            barrier(CLK_LOCAL_MEM_FENCE);
            int total = 0;
            for (int i = 0; i < get_local_size(0); i++) total += wide[i].w * narrow[i];
            y[get_global_id(0)] = total;
        }`});
    call_op("k", []).to_a()[255]
}
let room = query_device("/ts:opencl").local_mem_size;
"#;

#[test]
fn local_memory_follows_the_local_size_and_keeps_the_tuner_to_what_fits() {
    let code = "[staged([256, 256]), staged(|local| [local[0], local[0] * floor_div(room, 100)])]";
    for device in opencl_devices() {
        let staged = STAGED.replace("/ts:opencl", device);
        assert_eq!(Sandbox::on(device).eval(&[&staged, code].concat()).text(), "[256, 64]");
        let tuned = "staged(|local| [local[0], local[0] * floor_div(room, 100)]) in [32, 64] && stats().kernels_tuned == 1";
        let output = Sandbox::on(device).run(&["--tune", "normal", "-e", &[&staged, tuned].concat()]);
        assert_eq!((output.stderr.clone(), output.text()), (String::new(), "true".into()));
        for (lengths, words) in [
            ("[1 << 30, 1]", ["17179869185 for `local_memory`", "bytes of local memory"]),
            ("[1]", ["one length for each of", "local char *narrow"]),
            ("()", ["`local int4 *wide` needs a length", "local_memory"]),
        ] {
            Sandbox::on(device).eval(&format!("{staged} staged({lengths})")).fails_with(&words);
        }
    }
}

#[test]
fn a_kernel_that_writes_to_its_input_changes_nothing_even_while_it_is_tuned() {
    let code = r#"register_op("k", #{kernel: "kernel void k(global float *x, global float *y) { y[get_global_id(0)] = ++x[get_global_id(0)]; }"});
        let x = variable([1.0, 2.0]); [call_op("k", [x]).to_a(), call_op("k", [x]).to_a(), (x * 1).to_a()]"#;
    for device in opencl_devices() {
        assert_eq!(
            Sandbox::on(device).run(&["--tune", "rapid", "-e", code]).text(),
            "[[2.0, 3.0], [2.0, 3.0], [1.0, 2.0]]"
        );
    }
}

#[test]
fn a_kernels_required_group_size_is_used() {
    let code = r#"register_op("k", #{output: zeros([4], "int"), kernel: `
        kernel __attribute__((reqd_work_group_size(2, 1, 1))) void k(global int *y) { y[get_global_id(0)] = get_local_id(0); }`});
        call_op("k", [])"#;
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "[0 1 0 1]");
    }
}

#[test]
fn a_local_size_past_the_limit_is_explained() {
    let code = r#"register_op("k", #{kernel: "kernel void k(global float *y) {}", output: zeros([4]), local: 99999, padded: true});
        call_op("k", []).eval()"#;
    for device in opencl_devices() {
        Sandbox::on(device).eval(code).fails_with(&["k: the local size [99999, 1, 1]", "built at <input>:2"]);
    }
}

#[test]
fn the_driver_judges_a_local_size_past_the_kernels_own_limit() {
    let code = r#"register_op("k", #{output: zeros([512], "int"), local: 512, kernel: `
        kernel void k(global int *y) { y[get_global_id(0)] = get_local_size(0); }`});
        call_op("k", []).to_a()[511]"#;
    let Some(lenient) = mock("group=1024 kernel_group=256 lenient") else { return };
    assert_eq!(lenient.eval(code).text(), "512");
    let Some(strict) = mock("group=1024 kernel_group=256") else { return };
    strict.eval(code).fails_with(&["[512, 1, 1] is past the 256 items", "allows this kernel"]);
}

#[test]
fn arguments_are_checked_and_passed_through_a_typedef() {
    let register = r#"register_op("k", #{kernel: `typedef float real;
        kernel void k(global const real *x, real a, global real *y) { y[0] = a * x[0]; }`});"#;
    let wrong = format!(r#"{register} call_op("k", [arange(1), 2])"#);
    Sandbox::on(NATIVE).eval(&wrong).fails_with(&["global const real *x", "int32"]);
    for device in opencl_devices() {
        let right = format!(r#"{register} call_op("k", [[3], 2]).to_a()"#);
        assert_eq!(Sandbox::on(device).eval(&right).text(), "[6.0]");
    }
}

#[test]
fn a_setting_that_is_right_only_on_zeros_is_rejected_and_lengths_share_a_row() {
    let code = r#"register_op("k", #{params: #{N: [2000, 0]}, kernel: `kernel void k(global const float *x, global float *y) {
            float v = x[get_global_id(0)];
            for (int i = 0; i < N; i++) v = v * v;
            y[get_global_id(0)] = v; }`});
        for n in [4096, 3001, 3500] { run(call_op("k", [constant(0.0, #{shape: [n]})])); }
        [call_op("k", [constant(0.5, #{shape: [4096]})]).eval().to_a()[0], stats().kernels_tuned]"#;
    for device in opencl_devices() {
        let output = Sandbox::on(device).run(&["--tune", "rapid", "-e", code]);
        assert_eq!((output.stderr.clone(), output.text()), (String::new(), "[0.0, 1]".into()));
    }
}

/// The first setting is slow, the second is quick but wrong, and the third is quick and right.
const SEARCHED: &str = r#"register_op("k", #{params: #{WAY: [0, 1, 2]}, tunable: TUNABLE, kernel: `
    kernel void k(global const float *x, global float *y) {
        float v = x[get_global_id(0)];
        for (int i = 0; i < (WAY == 0 ? 3000 : WAY == 1 ? 0 : 100); i++) v = v * 0.5f + 1;
        y[get_global_id(0)] = v;
    }`});
let y = call_op("k", [variable(zeros([4096]))]);
:tune y
mean(y)
:kernels y
"#;

#[cfg(target_os = "linux")]
#[test]
fn the_tuner_searches_an_ops_parameters_and_rejects_wrong_results() {
    for device in opencl_devices() {
        let sandbox = Sandbox::on(device);
        let output = sandbox.pipe(&SEARCHED.replace("TUNABLE", "true")).text();
        assert!(
            ["gave wrong results", "\n2.0\n", "#define WAY 2"].iter().all(|text| output.contains(text)),
            "{output}"
        );
        let variants = sandbox.read("config/tensorsh/variants.csv");
        assert!(
            variants.starts_with("tensorsh variants 1\nk_") && variants.contains(";WAY=2\n"),
            "{variants}"
        );

        let second = sandbox.pipe(&SEARCHED.replace("TUNABLE", "true").replace(":tune y", "")).text();
        assert!(second.contains("#define WAY 2"), "{second}");
        let fixed = sandbox.pipe(&SEARCHED.replace("TUNABLE", "false")).text();
        assert!(fixed.contains("#define WAY 0") && !fixed.contains("│ k_"), "{fixed}");
    }
}
