//! When kernels are built, in which form, and what slow or failing builds do to a run.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::mock_driver::mock;
use crate::sandbox::Sandbox;

/// Only general kernels hold this text.
const GENERAL: &str = "_Extents";

/// `look` gives whether a formula at one shape still has the bits that it had at first.
const LOOP: &str = r#"
    let x = variable(with_device("/cpu:0", || randn([100, 301], #{seed: 1})).eval());
    let bits = || run(sum(sin(x) * 3, 1)).to_a();
    let first = bits.call();
    let look = || assert(bits.call() == first);"#;

/// A mock device that takes all work. It is so slow on paper that any shape is hot after a few runs.
fn device(settings: &str) -> Option<Sandbox> {
    Some(mock(&format!("mhz=1 log=log {settings}"))?.with("TENSORSH_DEVICE", "/ts:opencl"))
}

/// The mock's log, as pairs of an event and the process that it happened in.
fn events(sandbox: &Sandbox) -> Vec<(String, u32)> {
    let parse = |line: &str| line.split_once(' ').map(|(pid, event)| (event.into(), pid.parse().unwrap()));
    sandbox.read("log").lines().filter_map(parse).collect()
}

fn builders(sandbox: &Sandbox) -> Vec<u32> {
    events(sandbox).into_iter().filter(|(event, _)| event == "build").map(|(_, pid)| pid).collect()
}

#[test]
fn a_hot_shape_is_specialised_in_the_background_and_a_second_process_starts_with_that() {
    let Some(sandbox) = device("") else { return };
    let code = format!(
        "{LOOP} let start = timestamp();
        while stats().kernels_specialised == 0 && start.elapsed < 200 {{ look.call(); sleep(0.01); }}
        look.call();
        [stats().kernels_compiled, stats().kernels_in_background, stats().kernels_specialised]"
    );
    assert_eq!(sandbox.eval(&code).text(), "[1, 1, 1]");
    let [first, second] = builders(&sandbox)[..] else { panic!("{:?}", events(&sandbox)) };
    assert_ne!(first, second);

    let listing =
        sandbox.pipe(&format!("{LOOP}\n:kernels sum(sin(x) * 3, 1)\n:kernels sum(sin(x[1..]) * 3, 1)"));
    let listing = listing.text();
    let forms: Vec<bool> = listing.split("// sum").skip(1).map(|kernel| kernel.contains(GENERAL)).collect();
    assert_eq!(forms, [false, true], "{listing}");
}

#[test]
fn a_thread_does_the_background_work_if_no_helper_can_start() {
    let Some(sandbox) = device("exclusive") else { return };
    let code = format!(
        "{LOOP} let start = timestamp();
        while stats().kernels_specialised == 0 && start.elapsed < 200 {{ look.call(); sleep(0.01); }}
        run(-x);
        stats().kernels_specialised"
    );
    let output = sandbox.eval(&code);
    assert!(output.stderr.contains("one core") && output.stderr.contains("no context"), "{}", output.stderr);
    assert_eq!(output.text(), "1");
}

#[test]
fn a_background_build_that_fails_leaves_the_general_kernel_running() {
    for flaw in ["reject", "crash"] {
        let Some(sandbox) = device(&format!("{flaw}=!{GENERAL}")) else { return };
        // It is tried twice.
        let code = format!(
            r#"{LOOP} let start = timestamp();
            while read_text("log").split("build").len() <= 3 && start.elapsed < 200 {{ look.call(); sleep(0.01); }}
            for i in 0..100 {{ look.call(); sleep(0.01); }}
            stats().kernels_specialised"#
        );
        let output = sandbox.eval(&code);
        assert!(
            output.stderr.lines().all(|line| line.contains("general kernel goes on")),
            "{}",
            output.stderr
        );
        assert!(output.stderr.lines().count() <= 1, "{}", output.stderr);
        assert_eq!((output.text(), builders(&sandbox).len()), ("0".into(), 3), "{flaw}");
    }
}

#[test]
fn neither_a_new_formula_nor_exit_waits_for_a_background_build() {
    let Some(sandbox) = device(&format!("stall=!{GENERAL}")) else { return };
    let code = format!(
        r#"{LOOP} let start = timestamp();
        while read_text("log").split("build").len() <= 2 && start.elapsed < 200 {{ look.call(); sleep(0.01); }}
        run(abs(x) >= 0).to_a()[0][0]"#
    );
    assert_eq!(sandbox.eval(&code).text(), "true");
    let helper = builders(&sandbox)[1];
    let is_alive =
        || std::fs::read_to_string(format!("/proc/{helper}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    let deadline = Instant::now() + Duration::from_secs(30);
    while is_alive() {
        assert!(Instant::now() < deadline, "the helper outlives its parent");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_gpu_specialises_the_first_shape_and_the_second_waits_for_no_build() {
    let code = r#"
        let sums = [300, 417, 9].map(|n| {
            let x = with_device("/cpu:0", || ones([n, 200 + n])).eval();
            [run(sum(x * 2, 1)).to_a()[0], stats().kernels_compiled]
        });
        sums"#;
    // If one form does not build, the other does the work.
    for flaw in [String::new(), format!("reject=!{GENERAL}")] {
        let Some(sandbox) = device(&format!("gpu {flaw}")) else { return };
        assert_eq!(sandbox.eval(code).text(), "[[1000.0, 2], [1234.0, 2], [418.0, 2]]");
    }
    let Some(sandbox) = device(&format!("gpu reject={GENERAL}")) else { return };
    assert_eq!(sandbox.eval(code).text(), "[[1000.0, 2], [1234.0, 3], [418.0, 4]]");
}

#[test]
fn a_second_process_runs_a_new_shape_at_once_and_specialises_it_by_the_fourth_run() {
    let Some(sandbox) = device("gpu") else { return };
    let runs = |rows: usize, count: usize| {
        let code = format!(
            r#"let x = variable(with_device("/cpu:0", || ones([{rows}, 500])).eval());
            for i in 0..{count} {{ assert(run(sum(x * 2, 1)).to_a()[0] == 1000); }}
            [stats().kernels_compiled, stats().kernels_specialised]"#
        );
        sandbox.eval(&code).text()
    };
    assert_eq!([runs(300, 1), runs(400, 2), runs(500, 4)], ["[2, 0]", "[0, 0]", "[1, 1]"]);
}

#[test]
fn products_with_a_vector_never_wait_at_a_new_shape() {
    let Some(sandbox) = device("gpu") else { return };
    let compiled = |rows: usize| {
        let code = format!(
            r#"let [w, x] = with_device("/cpu:0", || [[{rows}, 512], [512]].map(|shape| variable(ones(shape).eval())));
            for i in 0..6 {{ assert(run(w @ x).to_a()[0] == 512); }}
            stats().kernels_compiled"#
        );
        sandbox.eval(&code).text()
    };
    assert_eq!([compiled(8200), compiled(8300)], ["2", "0"]);
}

#[test]
fn work_starts_with_the_first_kernel_and_a_later_failure_changes_no_variable() {
    let Some(sandbox) = device("reject=atan(") else { return };
    let code = r#"
        let v = variable(with_device("/cpu:0", || ones([64, 64])).eval());
        let w = variable(with_device("/cpu:0", || ones([64])).eval());
        let step = [v.assign(update_slice(v, v[0..1] * 2, [0, 0])), w.assign(atan(sum(v @ v, 0)))];
        for attempt in 0..2 { try { run(step); print("it ran"); } catch {} }
        [v.to_a()[0][0], w.to_a()[0], stats().opencl_launches > 0]"#;
    assert_eq!(sandbox.eval(code).text(), "[1.0, 1.0, true]");
}

#[test]
fn a_large_plan_is_built_on_several_cores() {
    let Some(sandbox) = mock("discrete; log=log delay=1500") else { return };
    let code = r#"
        let x = variable(with_device("/cpu:0", || ones([40])).eval());
        let parts = [];
        for n in 2..18 { parts.push(x[0..n] + 1); }
        run(parts).map(|part| part.to_a()[-1]).all(|value| value == 2.0)"#;
    assert_eq!(
        sandbox.run(&["--device", "/ts:opencl:portable:1", "--kernels", "specialised", "-e", code]).text(),
        "true"
    );
    let processes: BTreeSet<u32> = builders(&sandbox).into_iter().collect();
    assert!(processes.len() > 1, "{:?}", events(&sandbox));
}

#[test]
fn ten_thousand_shapes_take_few_kernels_and_no_more_memory() {
    let Some(sandbox) = device("") else { return };
    let code = r#"
        let mebibytes = || {
            let line = read_text("/proc/self/status").split("\n").find(|line| line.starts_with("VmRSS"));
            parse_int(line.split()[1]) / 1024
        };
        let halfway = 0;
        for n in 2..10002 {
            assert(run(arange(n) * 2).to_device("/cpu:0")[-1].eval() == 2 * n - 2);
            if n == 5000 { halfway = mebibytes.call(); }
        }
        [stats().kernels_compiled + stats().kernels_in_background <= 2, mebibytes.call() - halfway < 16]"#;
    assert_eq!(sandbox.eval(code).text(), "[true, true]");
    assert!(sandbox.path("cache/tensorsh").read_dir().unwrap().count() <= 2);
    assert!(!sandbox.path("config/tensorsh/lws.csv").exists());
}

#[test]
fn a_loop_of_small_work_builds_nothing_after_its_first_round() {
    let Some(sandbox) = device("") else { return };
    let code = "let z = variable(zeros([500])); let step = z.assign(z * 0.5 + 1); run(step);
        let built = || stats().kernels_compiled + stats().kernels_in_background;
        let before = built.call();
        for i in 0..300 { run(step); }
        [built.call() - before, z.to_a()[0]]";
    assert_eq!(sandbox.eval(code).text(), "[0, 2.0]");
}

#[test]
fn a_row_applies_to_its_own_sizes_and_to_nearby_ones() {
    let Some(sandbox) = device("") else { return };
    let local_size = |options: &[&str], len: usize| {
        sandbox.run(&[options, &["-e", &format!("run(arange({len}) * 2); ()")]].concat()).text();
        events(&sandbox).pop().unwrap().0
    };
    local_size(&["--tune", "rapid"], 5000);
    let table = sandbox.read("config/tensorsh/lws.csv");
    sandbox.write("config/tensorsh/lws.csv", format!("{};24;1;1\n", table.split(';').next().unwrap()));
    // As after an upgrade, when the tables are there and the binaries are not.
    std::fs::remove_dir_all(sandbox.path("cache")).unwrap();
    assert_eq!(local_size(&[], 5000), "launch 24");
    let specialised = ["--kernels", "specialised"];
    assert_eq!(local_size(&specialised, 20_000), "launch 24");
    assert_eq!(local_size(&specialised, 200_000), "launch 256");
}

#[test]
fn the_members_of_a_bundle_stand_in_for_it_with_the_same_bits() {
    let Some(sandbox) = device("gpu") else { return };
    // The general form of so many members has more arguments than PoCL allows.
    let code = r#"
        let xs = [];
        for n in 300..320 { xs.push(variable(with_device("/cpu:0", || randn([n, 7], #{seed: n})).eval())); }
        let sums = || run(xs.map(|x| sum(x * x, 0))).map(|sums| sums.to_a());
        let launches = || { let before = stats().opencl_launches; sums.call(); stats().opencl_launches - before };
        let first = sums.call();
        let apart = launches.call();
        let start = timestamp();
        while stats().kernels_specialised == 0 && start.elapsed < 200 { sums.call(); sleep(0.01); }
        [apart, launches.call(), sums.call() == first, stats().kernels_compiled]"#;
    assert_eq!(sandbox.eval(code).text(), "[20, 1, true, 1]");
}
