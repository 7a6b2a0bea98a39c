//! Other people's hardware, as the mock driver plays it: ranking, falling back, shared memory and `:devices`.

use crate::mock_driver::mock;
use crate::sandbox::{NATIVE, Output, Sandbox};

const FIRST: &str = "ts:opencl:portable_computing_language:0";
const SECOND: &str = "ts:opencl:portable_computing_language:1";

/// Work that counts as large enough for the best device, though little of it is needed. Each run adds 1 to
/// the 2 MiB of `w`.
const STEP: &str = r#"
    let w = variable(zeros([1 << 19]));
    let large = (broadcast_to(w, [32, 1 << 19]) + 1)[0];
    let step = w.assign(large);"#;

#[track_caller]
fn one_warning(output: Output, words: &[&str]) -> String {
    assert_eq!(output.stderr.matches("warning").count(), 1, "{}", output.stderr);
    assert!(words.iter().all(|word| output.stderr.contains(word)), "{words:?}: {}", output.stderr);
    output.text()
}

#[test]
fn a_discrete_gpu_outranks_an_integrated_one_with_more_units() {
    let Some(sandbox) = mock("gpu units=96; gpu discrete units=8; gpu discrete units=99 embedded") else {
        return;
    };
    let code = r#"[devices().map(|device| device.model).extract(0, 3), query_device("default").model]"#;
    assert_eq!(sandbox.eval(code).text(), r#"[["mock 1", "mock 0", "mock 2"], "mock 1"]"#);
}

#[test]
fn an_unfit_device_is_left_with_one_warning_unless_it_was_named() {
    let cases = [
        ("reject=__kernel", "cannot build a kernel"),
        ("embedded", "lacks 64-bit integers"),
        ("no_queue", "cannot start"),
        ("memory=3000000", "out of memory"),
        ("free=1000000", "out of memory"),
        ("buffer=1000000", "largest buffer"),
    ];
    for (flaw, words) in cases {
        let Some(sandbox) = mock(&format!("gpu discrete {flaw}")) else { return };
        let code = format!(
            "{STEP} run(step); run(step); let plans = stats().plans_built; run(step);
            [stats().plans_built - plans, stats().device_bytes, w[0].eval(), w[-1].eval()]"
        );
        assert_eq!(one_warning(sandbox.eval(&code), &[FIRST, words, NATIVE]), "[0, 0, 3.0, 3.0]", "{flaw}");

        let named = format!(r#"{STEP} run(with_device("/gpu:0", || w + large));"#);
        for output in [sandbox.eval(&named), sandbox.run(&["--device", "/gpu:0", "-e", &code])] {
            assert!(!output.stderr.contains("instead"), "{}", output.stderr);
            output.fails_with(&[FIRST, words]);
        }
    }
}

#[test]
fn work_goes_to_the_next_gpu_and_other_work_stays() {
    let Some(sandbox) = mock("gpu discrete buffer=1000000; gpu") else { return };
    let code = format!(
        r#"{STEP} run(step); let small = abs(broadcast_to(variable([2.0, 1.0]), [1 << 23, 2]))[0].eval();
        [w.device, small.device, w[0].eval(), small]"#
    );
    let shown = one_warning(sandbox.eval(&code), &[FIRST, SECOND]);
    assert_eq!(shown, format!(r#"["{SECOND}", "{FIRST}", 1.0, [2.0, 1.0]]"#));
}

#[test]
fn variables_leave_a_device_that_cannot_build_a_later_kernel() {
    let Some(sandbox) = mock("gpu discrete reject=atan(") else { return };
    let code = format!(
        "{STEP} run(step); let before = w.device; run(w.assign(atan(w) * 4)); assert_close(w[0], PI());
        [before, w.device]"
    );
    assert_eq!(
        one_warning(sandbox.eval(&code), &["the mock says no"]),
        format!(r#"["{FIRST}", "{NATIVE}"]"#)
    );
}

#[test]
fn a_search_that_has_no_room_is_skipped() {
    let Some(sandbox) = mock("gpu discrete memory=5000000") else { return };
    let code =
        "let w = variable(zeros([1 << 19])); run(w.assign_add(1)); w.to_device(\"/cpu:0\").eval(); w.device";
    assert_eq!(sandbox.run(&["--device", "/gpu:0", "--tune", "rapid", "-e", code]).text(), FIRST);
}

#[test]
fn float64_goes_to_the_host_and_warns_only_where_placement_is_automatic() {
    let Some(sandbox) = mock("gpu no_fp64") else { return };
    let code = r#"let x = variable([1.0, 2.0], "float64"); abs(broadcast_to(x, [1 << 23, 2]))[0][1].eval()"#;
    assert_eq!(one_warning(sandbox.eval(code), &[FIRST, "lacks float64"]), "2.0");
    let named = sandbox.run(&["--device", "/gpu:0", "-e", code]);
    assert_eq!(named.stderr, "");
    assert_eq!(named.text(), "2.0");
}

#[test]
fn the_listing_names_each_oddity() {
    let Some(sandbox) =
        mock("gpu embedded; discrete embedded int64; timer=zero; discrete no_queue; discrete")
    else {
        return;
    };
    let listing = sandbox.eval(":devices").text();
    let remarks: Vec<&str> = listing.lines().filter(|line| line.starts_with("ts:opencl")).collect();
    let expected = [":0 lacks 64-bit", ":1 has the embedded profile", ":2 has a timer", ":3 cannot start"];
    assert_eq!(remarks.len(), expected.len(), "{listing}");
    assert!(remarks.iter().zip(expected).all(|(line, words)| line.contains(words)), "{listing}");
    assert!(listing.contains(&format!("{NATIVE} (default)")), "{listing}");
}

#[test]
fn a_timer_that_gives_nonsense_is_replaced_by_the_hosts_clock() {
    let code = r#"let profiled = session(#{profile: true, device: "/ts:opencl"});
        profiled.run(arange(1000) * 3);
        let seconds = profiled.profile()[0].seconds;
        seconds > 1e-7 && seconds < 1000"#;
    for how in ["zero", "backwards", "huge", "tiny", "error"] {
        let Some(sandbox) = mock(&format!("timer={how}")) else { return };
        assert_eq!(sandbox.eval(code).text(), "true", "{how}");
        assert!(sandbox.eval(":devices").text().contains("timer that gives nonsense"), "{how}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn drivers_that_fail_to_load_are_listed() {
    let sandbox = Sandbox::new().with("OCL_ICD_VENDORS", "drivers/").with("OCL_ICD_FILENAMES", "");
    sandbox.write("drivers/gone.icd", "libgone.so.1\n");
    sandbox.write("drivers/other.icd", "libm.so.6\n");
    let listing = sandbox.eval(":devices").text();
    assert!(listing.contains("gone.icd names cannot be loaded: libgone.so.1"), "{listing}");
    assert!(listing.contains("other.icd names is no OpenCL driver"), "{listing}");
    sandbox.eval("query_device(\"/gpu:0\")").fails_with(&["libgone.so.1"]);
}

#[test]
fn shared_memory_never_shows_the_host_a_later_value() {
    for device in ["gpu", "gpu discrete", "gpu align=8192"] {
        let Some(sandbox) = mock(device) else { return };
        let script = crate::sandbox::project_file("tests/scripts/shared_memory.rhai");
        sandbox.run(&["--device", "/gpu:0", &script]).text();
    }
}

#[test]
fn changing_shapes_reuse_the_buffers_of_larger_ones() {
    let Some(sandbox) = mock("gpu discrete allocations=allocations") else { return };
    let code = r#"
        let check = |len| assert(run(arange(len) * 2).to_device("/cpu:0")[-1].eval() == 2 * len - 2);
        let allocations = || read_text("allocations").split("\n").len();
        check.call(20000);
        let before = allocations.call();
        for len in range(19000, 10000, -500) { check.call(len); }
        allocations.call() - before"#;
    assert_eq!(sandbox.run(&["--device", "/gpu:0", "-e", code]).text(), "0");
}

#[cfg(target_os = "linux")]
#[test]
fn a_device_that_shares_memory_holds_each_tensor_once() {
    // Two tensors of 64 MiB: one goes to the device, and the other comes back.
    let code = r#"
        let mebibytes = || {
            let line = read_text("/proc/self/status").split("\n").find(|line| line.starts_with("VmRSS"));
            parse_int(line.split()[1]) / 1024
        };
        let round_trip = |x| { let y = (x + 1).eval(); y.to_device("/cpu:0")[0].eval(); y };
        let make = || with_device("/cpu:0", || ones([1 << 24])).eval();
        let warm = [make.call()];
        warm.push(round_trip.call(warm[0]));
        let before = mebibytes.call();
        let x = make.call();
        let y = round_trip.call(x);
        (mebibytes.call() - before + 32) / 64"#;
    for (device, copies) in [("gpu", "2"), ("gpu discrete", "4")] {
        let Some(sandbox) = mock(device) else { return };
        assert_eq!(sandbox.run(&["--device", "/gpu:0", "-e", code]).text(), copies);
    }
}

#[test]
fn the_device_check_names_the_op_that_failed() {
    let cases = r#"let x = variable([0.5, -1.0, 2.0]);
        let fed = atan(x);
        [negate(fed), abs(fed), floor(x), square(x), constant([1.0, 2.0])[cast(abs(fed) / 2, "int32")],
            exp(x), logsumexp(x), sum(variable([1, 2]))]"#;
    let flaws = [
        ("replace=atan(>100*atan(", "1 of 9", "atan", "WRONG"),
        ("reject=atan(", "1 of 9", "atan", "cannot build a kernel"),
        ("replace=exp(>2*exp(", "2 of 8", "exp", "since it uses exp"),
    ];
    for (flaw, count, culprit, words) in flaws {
        let Some(sandbox) = mock(flaw) else { return };
        sandbox.write("cases.rhai", cases);
        let output = sandbox.run(&["--check-device", "cases.rhai"]);
        assert!(output.stdout.contains(words), "{}", output.stdout);
        output.fails_with(&[count, &format!("because of: {culprit}\n")]);
    }
}

#[test]
fn the_device_check_tells_when_ops_fail_only_in_a_bundle() {
    let flaws = [
        ("gpu replace=outer.local_x>0", "only if fused or bundled"),
        ("gpu reject=member_item(item", "a run of several together failed"),
    ];
    for (flaw, words) in flaws {
        let Some(sandbox) = mock(flaw) else { return };
        sandbox
            .write("cases.rhai", "[abs(variable(-arange(1.0, 41.0))), floor(variable(arange(1.5, 51.5)))]");
        let output = sandbox.run(&["--check-device", "cases.rhai"]);
        let report = output.stdout + &output.stderr;
        assert!(output.status == 1 && report.contains(words), "{report}");
    }
}

#[test]
fn the_device_check_covers_both_forms_of_a_kernel() {
    let Some(sandbox) = mock("replace=(uint)row>(uint)0") else { return };
    sandbox.write("cases.rhai", "[variable(arange(1.0, 41.0)) * 7]");
    sandbox.run(&["--check-device", "--kernels", "specialised", "cases.rhai"]).text();
    let output = sandbox.run(&["--check-device", "cases.rhai"]);
    assert!(output.status == 1 && output.stdout.contains("general kernels"), "{}", output.stdout);
}

#[test]
fn a_users_kernel_tries_each_device_and_a_slip_in_it_is_just_an_error() {
    let Some(sandbox) = mock("gpu reject=twice; gpu") else { return };
    let code = r#"let head = "__kernel void twice(__global const float *x, __global float *y)";
        register_op("twice", #{kernel: `${head} { y[0] = 2 * x[0]; }`});
        call_op("twice", [[4.0]])[0].eval()"#;
    assert_eq!(one_warning(sandbox.eval(code), &[FIRST, SECOND]), "8.0");
    let output = sandbox.with("MOCK_DEVICES", "gpu; gpu").eval(&code.replace("2 * x", "two * x"));
    assert!(!output.stderr.contains("instead"), "{}", output.stderr);
    output.fails_with(&["cannot build a kernel", "two"]);
}
