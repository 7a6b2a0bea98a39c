//! The example scripts converge, and the manual's code does what it says.

use crate::sandbox::{NATIVE, Sandbox, all_devices, code_blocks, project_file};

fn run_example(name: &str, device: &str) -> String {
    Sandbox::on(device).run(&["--tune", "off", &project_file(&format!("scripts/{name}.rhai"))]).text()
}

/// The number on the line `name: number`.
fn figure(output: &str, name: &str) -> f64 {
    let line = output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    line.unwrap_or_else(|| panic!("no {name} in:\n{output}")).parse().unwrap()
}

#[test]
fn digits_are_read_on_every_device() {
    for device in all_devices() {
        let output = run_example("digits", device);
        assert!(
            figure(&output, "accuracy") >= 0.96 && output.contains(&format!("device: {device}")),
            "{output}"
        );
    }
}

#[test]
fn regressions_find_the_parameters_that_made_their_data() {
    let linear = run_example("linear_regression", NATIVE);
    assert!(
        (figure(&linear, "slope") - 3.0).abs() < 0.05 && (figure(&linear, "intercept") + 2.0).abs() < 0.05,
        "{linear}"
    );
    let logistic = run_example("logistic_regression", NATIVE);
    for (name, truth) in [("weight a", 2.0), ("weight b", -3.0), ("bias", 1.0)] {
        assert!((figure(&logistic, name) - truth).abs() < 0.25, "{logistic}");
    }
}

#[test]
fn nearest_neighbour_gets_as_many_right_as_numpy() {
    assert_eq!(figure(&run_example("nearest_neighbour", NATIVE), "correct"), 352.0);
}

#[test]
fn life_and_k_means_end_as_in_numpy() {
    assert_eq!(figure(&run_example("life", NATIVE), "alive"), 113.0);
    assert_eq!(figure(&run_example("kmeans", NATIVE), "inertia"), 78.856);
}

/// The figures are NumPy's, and for Burgers' equation those of the exact solution by Cole and Hopf.
#[test]
fn the_scientific_examples_get_the_known_answers() {
    assert!(run_example("pca", NATIVE).ends_with("share of the first two: 0.2851\ncomponents for 90%: 21"));
    let burgers = run_example("spectral", NATIVE);
    for (name, exact) in [("u at pi / 2", 0.599865), ("peak", 0.917508)] {
        assert!((figure(&burgers, name) - exact).abs() < 2e-5, "{burgers}");
    }
    let fit =
        "amplitude: 994.34 ± 25.82\nlifetime: 25.05 ± 1.05\nbackground: 50.16 ± 6.29\nchi-squared: 2.729";
    assert_eq!(run_example("decay_fit", NATIVE), fit);
}

#[test]
fn a_fit_through_a_simulation_finds_its_parameters() {
    let fit = run_example("pendulum_fit", NATIVE);
    for (name, truth) in [("length", 1.3), ("friction", 0.4), ("noise", 0.05)] {
        assert!((figure(&fit, name) / truth - 1.0).abs() < 0.05, "{fit}");
    }
}

#[test]
fn the_ising_model_has_onsagers_magnetisation() {
    assert!((figure(&run_example("ising", NATIVE), "magnetisation") - 0.9113).abs() < 0.01);
}

#[test]
fn the_convolutional_network_reads_digits() {
    assert!(figure(&run_example("digits_cnn", NATIVE), "accuracy") >= 0.96);
}

#[test]
fn the_recurrent_network_learns_its_text() {
    assert!(
        run_example("char_rnn", NATIVE).contains("text: the cat sat on the mat and the rat ran to the hat")
    );
}

#[test]
fn embeddings_bring_like_words_together() {
    assert!(run_example("word_embeddings", NATIVE).ends_with("king: queen\ncat: dog\ntea: coffee"));
}

#[test]
fn irises_go_from_their_table_to_a_classifier_and_a_plot() {
    let sandbox = Sandbox::on(NATIVE);
    let output = sandbox.run(&[&project_file("scripts/iris.rhai"), "iris.svg"]).text();
    assert!(
        figure(&output, "accuracy") >= 0.9 && sandbox.read("iris.svg").contains("versicolor"),
        "{output}"
    );
}

#[test]
fn the_reference_page_is_current() {
    let page = std::fs::read_to_string(project_file("docs/reference.md")).unwrap();
    assert!(
        Sandbox::new().run(&["--reference"]).text() == page.trim_end(),
        "run `tensorsh --reference > docs/reference.md`"
    );
}

#[test]
fn each_example_in_the_reference_gives_its_value() {
    let examples = code_blocks("docs/reference.md");
    assert!(examples.len() > 150);
    let check = project_file("tests/scripts/check");
    for example in examples {
        let (code, value) = example.rsplit_once(" // => ").unwrap();
        let script = format!("import {check:?} as check; check::same(\"example\", {{ {code} }}, {value});");
        let output = Sandbox::on(NATIVE).eval(&script);
        assert_eq!((output.status, output.stderr.as_str()), (0, ""), "{example}");
    }
}

#[test]
fn a_custom_kernel_trains_on_every_device() {
    for device in all_devices() {
        let output = run_example("custom_kernel", device);
        assert!((figure(&output, "scale") - 1.5).abs() < 0.01 && output.contains(device), "{output}");
    }
}

#[test]
fn work_is_split_across_two_devices() {
    // PoCL then offers two devices.
    let sandbox = Sandbox::new().with("POCL_DEVICES", "pthread pthread");
    let script = project_file("scripts/two_devices.rhai");
    assert!(figure(&sandbox.run(&[&script]).text(), "largest error") < 1e-4);
    if let Some(first) = all_devices().find(|device| device.contains("portable")) {
        let second = first.replace(":0", ":1");
        let output = sandbox.run(&[&script, first, &second]).text();
        assert!(
            output.contains(&format!("half 0: {first}\nhalf 1: {second}"))
                && figure(&output, "largest error") < 1e-4,
            "{output}"
        );
    }
}
