//! The examples run from the binary alone, and can be copied out of it.

use std::path::Path;

use crate::sandbox::{NATIVE, Sandbox, project_file};

/// The names of the files of `scripts/`, without the benchmarks.
fn files_in_checkout() -> Vec<String> {
    let root = project_file("scripts");
    let paths = glob::glob(&format!("{}/**/*.*", glob::Pattern::escape(&root))).unwrap().map(Result::unwrap);
    let names = paths.map(|path| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned());
    names.filter(|name| !name.starts_with("bench")).collect()
}

#[test]
fn every_file_of_the_examples_is_built_in_and_listed() {
    let sandbox = Sandbox::new();
    sandbox.run(&["--copy-examples", "copy"]).text();
    let listing = sandbox.run(&["--example"]).text();
    let names = files_in_checkout();
    assert!(names.len() > 30);
    for name in names {
        let copied = std::fs::read(sandbox.path("copy").join(&name)).ok();
        let original = std::fs::read(Path::new(&project_file("scripts")).join(&name)).unwrap();
        assert!(copied == Some(original), "add {name} to src/examples.rs");
        if let Some(example) = name.strip_suffix(".rhai").filter(|name| !name.contains('/')) {
            let line = listing.lines().find(|line| line.starts_with(&format!("{example} "))).unwrap();
            assert!(line.split_whitespace().count() > 4, "{name} must open with a comment");
        }
    }
}

#[test]
fn a_copy_replaces_no_edit() {
    let sandbox = Sandbox::new();
    sandbox.write("pca.rhai", "mine");
    let output = sandbox.run(&["--copy-examples", "."]);
    assert!(output.status == 2 && output.stderr.contains("pca.rhai"), "{}", output.stderr);
    assert!(sandbox.read("pca.rhai") == "mine" && !sandbox.path("chat.rhai").exists());
}

#[test]
fn an_example_finds_its_data_and_its_modules_in_any_folder() {
    let sandbox = Sandbox::on(NATIVE);
    // The figure is NumPy's.
    assert!(sandbox.run(&["--example", "kmeans", "k.svg"]).text().contains("inertia: 78.856"));
    assert!(sandbox.read("k.svg").contains("petal length"));
    sandbox.run(&["--example", "chat", "--nonsense"]).fails_with(&["<examples>/chat/options.rhai"]);
    assert!(sandbox.run(&["--example", "digits", "missing.csv"]).stderr.contains("missing.csv"));
    // The built-in table is found, though it has not what this example needs.
    sandbox.run(&["--example", "digits", "data/iris.csv"]).fails_with(&["setosa"]);
}

#[test]
fn a_wrong_name_gets_a_suggestion() {
    for (typed, meant) in [("digts", "`digits`"), ("mnist", "`fashion_mnist`")] {
        let output = Sandbox::new().run(&["--example", typed]);
        assert!(output.status == 2 && output.stderr.contains(meant), "{}", output.stderr);
    }
}
