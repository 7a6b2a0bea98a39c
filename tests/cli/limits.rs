//! Past a limit comes a clear error, also under a cap on memory. Below one, size and length do no harm.

use crate::sandbox::{NATIVE, Sandbox, all_devices, opencl_devices, project_file};

#[test]
fn past_a_limit_comes_an_error_that_names_it() {
    let nested = |open: &str, close: &str| format!("{}1{}", open.repeat(50_000), close.repeat(50_000));
    let deep_calls = format!("fn f() {{ {}f(){} }} f()", "[".repeat(300), "]".repeat(300));
    let cases: &[(&str, &[&str])] = &[
        ("sum(ones([1000000, 1000000]))", &["1000000000000", "549755813888"]),
        ("arange(1000000000000)", &["too many elements"]),
        ("eye(1000000)", &["too many elements"]),
        ("tile([1], [1000000000000])", &["too many elements"]),
        ("rand([1000000000000])", &["memory", "4000000000000 bytes"]),
        ("(ones([1000000, 1]) + ones([1000000])).eval()", &["memory", "4000000000000 bytes"]),
        ("zeros([1 << 40, 1 << 40])", &["too many elements"]),
        ("placeholder(\"float32\", [1 << 40, -1, 1 << 40])", &["too many elements"]),
        ("let shape = []; shape.pad(33, 1); constant(1, #{shape: shape})", &["32 axes"]),
        ("zeros([1 << 35, 0]).to_a()", &["plain value"]),
        ("unstack(zeros([1 << 30]), 0)", &["pieces"]),
        ("[].pad(1 << 40, 0)", &["plain value"]),
        ("blob(1 << 40)", &["plain value"]),
        ("let text = \"\"; text.pad(1 << 40, 'a')", &["plain value"]),
        ("fn f(n) { f(n + 1) } f(0)", &["recursion"]),
        ("fn f() { name_scope(\"\", || f()) } f()", &["recursion"]),
        ("let code = \"eval(code)\"; eval(code)", &["recursion"]),
        (&deep_calls, &["recursion"]),
        (&nested("[", "]"), &["nested", "1000"]),
        (&nested("(", ")"), &["nested", "1000"]),
        (&nested("{", "}"), &["nested", "1000"]),
        (&nested("`${", "}`"), &["nested", "1000"]),
        (&nested("", " + 1"), &["nested", "1000"]),
        (&nested("", ".abs()"), &["nested", "1000"]),
        ("load(\"claims.npy\")", &["claims.npy", "4000000000000"]),
    ];
    let sandbox = Sandbox::on(NATIVE);
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,), }\n";
    sandbox.write(
        "claims.npy",
        [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes()].concat(),
    );
    for (code, words) in cases {
        sandbox.write("script.rhai", code);
        let output = sandbox.run_capped(&["script.rhai"]);
        output.fails_with(words);
        output.fails_with(&["script.rhai:1"]);
    }
}

#[test]
fn nesting_up_to_the_limit_works() {
    for (open, close) in [("(", ")"), ("[", "][0]"), ("abs(", ")"), ("if true {", "}"), ("", " * 1")] {
        let code = format!("{}1{}", open.repeat(1000), close.repeat(1000));
        assert_eq!(Sandbox::on(NATIVE).run_capped(&["-e", &code]).text(), "1", "{open}");
    }
}

#[test]
fn a_tensor_too_big_for_its_device_gives_both_sizes_and_loses_nothing() {
    for device in all_devices() {
        let code = "let v = variable(7); try { variable(ones([100000, 1000000])); } catch (error) { print(error); } v + 1";
        let output = Sandbox::on(device).eval(code).text();
        let numbers = output.split(' ').filter(|word| word.parse::<u64>().is_ok_and(|n| n > 1 << 20));
        assert!(
            output.contains("400000000000 bytes") && numbers.count() >= 2 && output.ends_with("\n8"),
            "{output}"
        );
    }
}

#[test]
fn a_tensor_of_more_than_two_to_the_31_elements_is_right() {
    assert_eq!(Sandbox::on(NATIVE).run(&[&project_file("tests/scripts/huge.rhai")]).text(), "huge: ok");
}

#[test]
fn a_long_chain_builds_runs_differentiates_prints_and_drops() {
    let code = "let x = variable(1.0); let y = x; for i in 0..150000 { y = -y + 1; }
        let result = run([y, gradients(y, [x])[0]]) + [`${y}`, y.to_math().len() > 150000]; y = (); result";
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), r#"[1.0, 1.0, "1.0", true]"#);
}

#[cfg(target_os = "linux")]
#[test]
fn steps_that_build_new_nodes_keep_memory_flat() {
    let code = r#"
        let resident = || parse_int(read_text("/proc/self/statm").split(" ")[1]) * 4096;
        let data = variable(arange(100000) * 1.0);
        let total = zeros([2]);
        let marks = [];
        for step in 0..=40000 {
            let part = check_numerics(variable(data[step..step + 2]) * step, `step ${step}`);
            total = (total + part[`${step % 2}:`][0] + sum(ones([1 + step % 3000]))).eval();
            if step >= 8000 && step % 4000 == 0 { marks.push(resident.call()); }
        }
        median(diff(constant(marks, "float64"))).to_f() / 4000"#;
    // A leak grows between all marks, whereas the allocator takes a megabyte or two now and then. Huge pages
    // would hide a small leak from most of them.
    let sandbox = Sandbox::on(NATIVE).with("MIMALLOC_ALLOW_THP", "0");
    let bytes_per_step: f64 = sandbox.eval(code).text().parse().unwrap();
    assert!(bytes_per_step < 100.0, "{bytes_per_step}");
}

#[test]
fn the_cache_of_binaries_drops_the_oldest() {
    for device in opencl_devices() {
        let sandbox = Sandbox::on(device);
        for (name, age) in [("old.bin", 2000), ("recent.bin", 1000), ("other.txt", 3000)] {
            sandbox.write(&format!("cache/tensorsh/{name}"), "");
            let file = std::fs::File::create(sandbox.path(&format!("cache/tensorsh/{name}"))).unwrap();
            file.set_len(200 << 20).unwrap();
            file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(age)).unwrap();
        }
        assert_eq!(sandbox.eval("variable([1, 2]) * 2").text(), "[2 4]");
        let kept = ["old.bin", "recent.bin", "other.txt"]
            .map(|name| sandbox.path("cache/tensorsh").join(name).exists());
        assert_eq!(kept, [false, true, true]);
    }
}

#[test]
fn kernels_keep_to_a_small_limit_on_groups() {
    for device in opencl_devices().filter(|device| device.contains("portable")) {
        let code = "let a = variable(rand([300, 260])); let f = [softmax(a), transpose(a) @ a, cumsum(a, 1), sort(a)];
            for (host, at) in session(#{evaluators: \"native\"}).run(f) { assert_close(f[at], host, #{rtol: 1e-4}); }
            query_device(ARGS[0]).max_work_group_size";
        assert_eq!(
            Sandbox::on(device).with("POCL_MAX_WORK_GROUP_SIZE", "32").run(&["-e", code, device]).text(),
            "32"
        );
    }
}

#[test]
fn a_kernel_with_too_many_arguments_is_refused_by_name() {
    for device in opencl_devices() {
        let code = r#"let list = ""; let args = [];
            for at in 0..5000 { list += `, long a${at}`; args.push(at); }
            register_op("wide", #{kernel: `kernel void wide(global const float *x, global float *y${list}) {}`, args: args});
            call_op("wide", [ones([1])]).eval()"#;
        Sandbox::on(device).eval(code).fails_with(&["wide", "40016 bytes"]);
    }
}
