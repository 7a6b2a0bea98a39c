//! Devices and kernels that allow only small work-groups, or have little local memory.

use crate::mock_driver::mock;

/// Code that runs the formulas together on the device, and gives whether each equals the host's. The data are small
/// integers, so that every sum is exact.
fn agreement(formulas: &str) -> String {
    format!(
        r#"let data = |shape| variable(with_device("/cpu:0", || round(randn(shape, #{{seed: 1}}) * 9).eval()));
        let x = data.call([260, 300]);
        let line = data.call([3000]);
        let formulas = [{formulas}];
        let host = session(#{{evaluators: ["native"]}});
        run(formulas).map(|got, i| host.run(all(got == formulas[i])))"#
    )
}

#[test]
fn kernels_are_written_again_for_the_group_that_they_are_allowed() {
    // As a GPU, it gets bundles too.
    let Some(sandbox) = mock("gpu kernel_group=32 group=256 local=32768") else { return };
    let code = agreement(
        "transpose(x) + 1, x @ x[0].reshape([-1, 1]).tile([1, 40]), x - max(x, #{axis: 1, keepdims: true}), \
         cumsum(line), argsort(line)",
    );
    let output = sandbox.run(&["--device", "/gpu:0", "-e", &code]);
    assert_eq!((&*output.stdout, &*output.stderr), ("[true, true, true, true, true]\n", ""));
}

#[test]
fn a_scan_keeps_to_small_local_memory() {
    let Some(sandbox) = mock("local=16384") else { return };
    let output =
        sandbox.run(&["--device", "/ts:opencl", "-e", r#":kernels cumsum(ones([3000], "float64"))"#]).text();
    let declared = output.split("__local ulong4 smem[").nth(1).and_then(|rest| rest.split(']').next());
    assert!(matches!(declared.map(str::parse::<usize>), Some(Ok(..=512))), "{output}");
}

#[test]
fn scans_with_different_groups_share_a_row_of_the_tuners_table() {
    let Some(sandbox) = mock("group=256") else { return };
    let code = "[1100, 2000].map(|len| cumsum(ones([len])).to_a()[-1])";
    let output = sandbox.run(&["--device", "/ts:opencl", "--tune", "rapid", "-e", code]);
    assert_eq!((&*output.stdout, &*output.stderr), ("[1100.0, 2000.0]\n", ""));
}
