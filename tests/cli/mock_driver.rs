//! Builds `tests/driver/mock_opencl.c`, and gives sandboxes whose OpenCL devices are the ones that it makes
//! up.

use std::process::Command;
use std::sync::LazyLock;

use crate::sandbox::{Sandbox, is_installed, opencl_devices, project_file};

static LIBRARY: LazyLock<Option<String>> = LazyLock::new(|| {
    let has_pocl = opencl_devices().any(|device| device.contains("portable"));
    let has_compiler = Command::new("cc").arg("--version").output().is_ok();
    if !cfg!(target_os = "linux") || !is_installed("PoCL", has_pocl) || !is_installed("cc", has_compiler) {
        return None;
    }
    let library = format!("{}/mock_opencl.so", env!("CARGO_TARGET_TMPDIR"));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o", &library, &project_file("tests/driver/mock_opencl.c")]);
    let output = compiler.args(["-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(library)
});

/// The top of the C file lists the settings. `None` if the driver cannot be built here.
pub fn mock(devices: &str) -> Option<Sandbox> {
    Some(Sandbox::new().with("OPENCL_DYLIB_PATH", LIBRARY.as_ref()?).with("MOCK_DEVICES", devices))
}

#[test]
fn devices_show_the_limits_that_their_driver_reports() {
    let Some(sandbox) = mock("gpu units=7 group=64; no_fp64 units=3 group=32") else { return };
    let code = r#"devices().filter(|d| d.evaluator == "opencl")
        .map(|d| [d.type, d.compute_units, d.max_work_group_size, d.float64])"#;
    assert_eq!(sandbox.eval(code).text(), r#"[["gpu", 7, 64, true], ["cpu", 3, 32, false]]"#);
}
