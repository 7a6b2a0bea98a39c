//! Finding devices, placing work on them, and what a warm loop costs.

use crate::sandbox::{NATIVE, Sandbox, opencl_devices};

#[cfg(target_os = "linux")]
#[test]
fn without_opencl_everything_runs_on_the_host_and_asking_says_why() {
    let sandbox = Sandbox::new().with("OCL_ICD_VENDORS", "no-drivers/").with("OCL_ICD_FILENAMES", "");
    sandbox.write("no-drivers/readme", "");
    assert_eq!(sandbox.eval("[devices().len(), sum(ones([40000000])).eval()]").text(), "[1, 40000000.0]");
    sandbox.eval("query_device(\"/ts:opencl\")").fails_with(&["ts:native:cpu", "OpenCL is absent"]);
}

#[cfg(target_os = "linux")]
#[test]
fn small_work_never_loads_opencl() {
    let code = "sum(ones([100, 100]) @ eye(100)).eval(); read_text(\"/proc/self/maps\").contains(\"OpenCL\")";
    assert_eq!(Sandbox::new().eval(code).text(), "false");
}

#[test]
fn queries_pick_devices() {
    for query in ["/cpu:0", "CPU", "/job:localhost/device:CPU:0", "/ts:native", "ts:native:cpu"] {
        assert_eq!(Sandbox::new().eval(&format!("query_device({query:?}).name")).text(), NATIVE);
    }
    for device in opencl_devices() {
        assert_eq!(Sandbox::new().eval(&format!("query_device({device:?}).name")).text(), device);
        let past_the_end = Sandbox::new().eval("query_device(\"/ts:opencl:99\").evaluator");
        assert!(past_the_end.stderr.contains("warning"));
        assert_eq!(past_the_end.text(), "opencl");
    }
}

#[test]
fn a_warm_training_loop_plans_compiles_and_copies_nothing() {
    let code = r#"
        let x = placeholder("float32", [-1, 8], #{name: "x"});
        let w = variable(ones([8]));
        let train = adam(0.1).minimize(mean((x @ w) ** 2));
        let data = randn([40, 8]).to_device("/cpu:0").eval();
        let feed = #{x: data / 2};
        let steps = |count| for i in 0..count { run(train, feed); run(train, #{x: data[i..i + 20]}); };
        steps.call(2);
        let before = stats();
        steps.call(20);
        let after = stats();
        let flat = ["plans_built", "kernels_compiled", "bytes_to_device", "bytes_to_host", "device_bytes"];
        [flat.filter(|key| after[key] != before[key]), after.opencl_launches > before.opencl_launches]"#;
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "[[], true]");
    }
}

#[test]
fn formulas_fuse_into_few_kernels() {
    let code = r#"
        let a = variable(ones([9, 40])); let w = variable(ones([40, 8]));
        let profiled = session(#{profile: true});
        let formulas = [tanh(a * a + 1) * sigmoid(a), softmax(a), layer_norm(a), relu(a @ w + 1), a / sum(a * a, #{axis: 1, keepdims: true})];
        formulas.map(|formula| { profiled.run(formula); profiled.profile().len() })"#;
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), "[1, 1, 1, 1, 1]");
}

#[test]
fn values_cross_between_devices_once_and_stay_where_they_were_made() {
    for device in opencl_devices() {
        let code = format!(
            r#"let a = constant([1.0, 2.0, 3.0], #{{name: "a"}});
            let there = with_device("{device}", || a * 2);
            let kept = there.eval(); there.eval();
            let moved = [stats().bytes_to_device, stats().bytes_to_host];
            let back = with_device("/cpu:0", || add(there, 1, #{{name: "back"}}));
            let places = session().placement(back);
            [moved, kept.inspect().contains("cl_allocated: 12"), back.to_a(), places.mul == "{device}", places.back]"#
        );
        assert_eq!(
            Sandbox::new().eval(&code).text(),
            r#"[[12, 0], true, [3.0, 5.0, 7.0], true, "ts:native:cpu"]"#
        );
    }
}

#[test]
fn rebinding_a_name_frees_its_device_memory() {
    for device in opencl_devices() {
        let lines = "let t = ones([1000]).eval();\nstats().device_bytes\nlet t = 1;\nstats().device_bytes";
        assert_eq!(Sandbox::on(device).pipe(lines).text(), "4000\n0");
    }
}

#[test]
fn an_error_on_the_device_is_raised_at_exit_with_its_line() {
    for device in opencl_devices() {
        Sandbox::on(device)
            .eval("let i = variable([9]);\nlet picked = gather(eye(2), i);\nrun(picked); ()")
            .fails_with(&["index 9", ":2"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn binaries_are_cached_and_a_damaged_one_is_built_again() {
    for device in opencl_devices() {
        let sandbox = Sandbox::on(device);
        let run = || {
            sandbox.eval("[(arange(3) * 3).to_a(), stats().kernels_compiled, stats().kernels_loaded]").text()
        };
        assert_eq!([run(), run()], ["[[0, 3, 6], 1, 0]", "[[0, 3, 6], 0, 1]"]);
        let binary =
            std::fs::read_dir(sandbox.path("cache/tensorsh")).unwrap().next().unwrap().unwrap().path();
        let bytes = std::fs::read(&binary).unwrap();
        std::fs::write(&binary, &bytes[..bytes.len() / 2]).unwrap();
        assert_eq!(run(), "[[0, 3, 6], 1, 0]");
    }
}

#[test]
fn one_graph_spans_two_opencl_devices_and_the_host() {
    if !opencl_devices().any(|device| device.contains("portable")) {
        return;
    }
    let lines = r#"let a = with_device("/ts:opencl:portable:0", || arange(4) * 2);
        let b = with_device("/ts:opencl:portable:1", || a + 1);
        let c = with_device("/ts:opencl:portable:1", || constant(["x", "y"])[b % 2]);
        :placement c
        [c.to_a(), stats().bytes_to_device]"#;
    let output = Sandbox::new().with("POCL_DEVICES", "pthread pthread").pipe(lines).text();
    let row = |start: &str, words: &[&str]| {
        output.lines().any(|row| row.starts_with(start) && words.iter().all(|word| row.contains(word)))
    };
    assert!(
        row("│ mul", &["language:0", "language:1", "16 B"]) && row("│ index", &[NATIVE, "lacks"]),
        "{output}"
    );
    assert!(output.ends_with(r#"[["y", "y", "y", "y"], 16]"#), "{output}");
}
