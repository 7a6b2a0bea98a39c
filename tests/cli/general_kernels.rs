//! Kernels that take their extents at run time: their results, their bits, and how few there are.
#![cfg(target_os = "linux")]

use crate::sandbox::{NATIVE, Sandbox, is_installed, opencl_devices, project_file, run_everywhere};

/// Oclgrind counts as a GPU, and so also runs the kernels that share launches.
pub fn oclgrind(form: &str) -> Option<Sandbox> {
    let driver = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
    if !is_installed("Oclgrind", std::path::Path::new(driver).exists()) {
        return None;
    }
    let sandbox = Sandbox::on("/ts:opencl:oclgrind:0")
        .with("TENSORSH_KERNELS", form)
        .with("OCL_ICD_VENDORS", "drivers/")
        .with("OCLGRIND_DATA_RACES", "1")
        .with("OCLGRIND_CHECK_API", "1");
    sandbox.write("drivers/oclgrind.icd", driver);
    Some(sandbox)
}

#[test]
fn a_decoders_norms_and_cache_updates_fuse_with_its_products() {
    for (form, matrices) in [("general", ["bfloat16", "35", "200"]), ("specialised", ["q4_0", "35", "160"])] {
        let Some(sandbox) = oclgrind(form) else { return };
        let args = [&matrices[..], &["1"]].concat();
        assert_eq!(run_cleanly(&sandbox, "tests/scripts/decoding.rhai", &args), "decoding: ok\n");
    }
}

#[test]
fn a_recurrent_cell_takes_one_launch() {
    let Some(sandbox) = oclgrind("general") else { return };
    assert_eq!(run_cleanly(&sandbox, "tests/scripts/cells.rhai", &["float32", "3", "20"]), "cells: ok\n");
}

#[test]
fn a_decoders_layer_takes_five_launches() {
    let Some(sandbox) = oclgrind("specialised") else { return };
    assert_eq!(
        run_cleanly(&sandbox, "tests/scripts/decoder.rhai", &["q8_0", "128", "2", "2", "11"]),
        "decoder: ok\n"
    );
}

/// What a script prints, given that Oclgrind finds no race and no stray access.
pub fn run_cleanly(sandbox: &Sandbox, script: &str, args: &[&str]) -> String {
    let output = sandbox.run(&[&[project_file(script).as_str()], args].concat());
    let complaints: Vec<&str> = output.stderr.lines().filter(|line| !line.ends_with("generated.")).collect();
    assert_eq!(complaints, Vec::<&str>::new());
    output.stdout
}

#[test]
fn both_forms_are_clean_under_oclgrind_and_give_the_same_bits() {
    let results = |form| {
        let sandbox = oclgrind(form)?;
        std::fs::create_dir(sandbox.path("results")).unwrap();
        let printed = run_cleanly(&sandbox, "tests/scripts/random_shapes.rhai", &["0", "24", "2", "results"]);
        assert_eq!(printed, "24 cases agree\n");
        let files = sandbox.path("results").read_dir().unwrap().map(|entry| entry.unwrap());
        let mut results: Vec<_> =
            files.map(|file| (file.file_name(), std::fs::read(file.path()).unwrap())).collect();
        results.sort();
        Some(results)
    };
    let (general, specialised) = std::thread::scope(|scope| {
        let general = scope.spawn(|| results("general"));
        let specialised = results("specialised");
        (general.join().unwrap(), specialised)
    });
    let (Some(general), Some(specialised)) = (general, specialised) else { return };
    assert!(general.len() >= 24 && general.len() == specialised.len());
    for (general, specialised) in general.iter().zip(&specialised) {
        assert!(general == specialised, "{:?} differs", general.0);
    }
}

#[test]
fn a_split_argmax_finds_the_first_extreme_or_nan() {
    for output in run_everywhere("tests/scripts/first_extremes.rhai", &[]) {
        assert_eq!(output, "first extremes: ok");
    }
}

#[test]
fn vectors_of_rows_give_the_bits_of_single_rows() {
    let script = project_file("tests/scripts/columns.rhai");
    for device in opencl_devices() {
        let printed =
            |form| Sandbox::on(NATIVE).with("TENSORSH_KERNELS", form).run(&[&script, device]).text();
        assert_eq!(printed("specialised"), printed("general"));
    }
}

#[test]
fn empty_short_and_odd_extents_are_right() {
    let Some(sandbox) = oclgrind("general") else { return };
    assert_eq!(run_cleanly(&sandbox, "tests/scripts/extents.rhai", &["10", "21"]).lines().count(), 14);
}

#[test]
fn two_hundred_shapes_of_a_formula_take_at_most_eight_builds() {
    let Some(sandbox) = crate::mock_driver::mock("") else { return };
    let script = project_file("tests/scripts/extents.rhai");
    let printed = sandbox.run(&["--device", "/ts:opencl", &script, "200", "90", "softmax", "matmul"]).text();
    let builds: Vec<usize> =
        printed.lines().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
    assert!(matches!(builds[..], [1..=8, 1..=8]), "{printed}");
}
