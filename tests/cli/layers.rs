//! The source keeps to its layers, and to the rules of docs/architecture.md on state and output.

use std::path::{Path, PathBuf};

use crate::sandbox::project_file;

/// The top-level modules. Each may name only those before it.
const LAYERS: &[&str] = &[
    "machine",
    "error",
    "array",
    "examples",
    "files",
    "console",
    "world",
    "threads",
    "graph",
    "ops",
    "plan",
    "tuner",
    "evaluator",
    "session",
    "runtime",
    "io",
    "pictures",
    "script",
    "shell",
    "jupyter",
    "cli",
];

/// Errors describe shapes and dtypes, and arrays give errors.
const EXCEPTION: [&str; 2] = ["error", "array"];

/// Each file's path below `src/`, and its code without the tests at its end.
fn sources() -> Vec<(PathBuf, String)> {
    let root = PathBuf::from(project_file("src"));
    let mut folders = vec![root.clone()];
    let mut sources = Vec::new();
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
                sources.push((path.strip_prefix(&root).unwrap().to_owned(), code));
            }
        }
    }
    assert!(sources.len() > 100);
    sources
}

/// The top-level modules that follow `crate::` or stand in `crate::{…}`.
fn modules_named(code: &str) -> Vec<&str> {
    let is_not_in_name = |c: char| !c.is_alphanumeric() && c != '_';
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(list) => names.extend(list.split('}').next().unwrap().split(',').map(str::trim)),
            None => names.extend(path.split(is_not_in_name).next()),
        }
    }
    names
}

#[test]
fn a_lower_layer_never_names_a_higher_one() {
    let height = |name: &str| LAYERS.iter().position(|layer| *layer == name).expect(name);
    for (path, code) in sources() {
        let own = Path::new(path.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        for named in modules_named(&code).into_iter().filter(|named| [own, named] != EXCEPTION) {
            assert!(height(named) <= height(own), "{path:?} names {named}");
        }
        assert!(
            !path.starts_with("script/engine") || !code.contains("bindings::"),
            "{path:?} names a binding"
        );
        assert!(
            !path.starts_with("script/bindings") || !code.contains("interpreter::"),
            "{path:?} calls back"
        );
    }
}

#[test]
fn libraries_and_streams_stay_in_their_folders() {
    let homes = [
        ("rhai::", "script"),
        ("opencl3::", "evaluator/opencl"),
        ("tokio::", "jupyter"),
        ("stdout()", "console"),
        ("stderr()", "console"),
        ("println!", "nowhere"),
        ("thread_local!", "nowhere"),
    ];
    for (path, code) in sources() {
        for (word, home) in homes {
            assert!(path.starts_with(home) || !code.contains(word), "{path:?} holds {word}");
        }
    }
}
