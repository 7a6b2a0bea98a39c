//! What was written against a release keeps working: its functions, options, flags and commands, and a script.
//!
//! The files under `tests/data/release/` and `tests/data/stored/` are frozen. A release adds new ones beside them.

use xxhash_rust::xxh3::xxh3_64;

use crate::sandbox::{NATIVE, Sandbox, project_file};

/// A failure here is mended by putting the file back, never by a new checksum.
const FROZEN: [(&str, u64); 6] = [
    ("release/0.1.0.rhai", 0x3d5952dbdbc82541),
    ("release/0.1.0.txt", 0xc97a6a5d4f6caab3),
    ("stored/checkpoint_1.safetensors", 0x22a402392ada4041),
    ("stored/history", 0x2e9e986c5dde5e6e),
    ("stored/lws.csv", 0xdc2410c251850c7f),
    ("stored/variants.csv", 0x97f5c95d01617ad2),
];

/// The entries of one kind in the release's list.
fn promised(kind: &str) -> Vec<&'static str> {
    let list = include_str!("../data/release/0.1.0.txt");
    let entries: Vec<&str> = list.lines().filter_map(|line| line.strip_prefix(kind)).map(str::trim).collect();
    assert!(!entries.is_empty());
    entries
}

struct Signature {
    /// With the receiver in front, for a method.
    name: String,
    /// An optional one ends in `?`.
    params: Vec<String>,
    options: Vec<String>,
}

impl Signature {
    fn parse(text: &str) -> Signature {
        let words = |list: &str| -> Vec<String> {
            list.split([',', ' ', '}', ')']).filter(|word| !word.is_empty()).map(String::from).collect()
        };
        let (name, list) = text.split_once('(').unwrap_or((text, ""));
        let (params, options) = list.split_once("#{").unwrap_or((list, ""));
        Signature { name: name.into(), params: words(params), options: words(options) }
    }

    /// Whether it takes every call that `old` took. An optional parameter may also be given by its name.
    fn extends(&self, old: &Signature) -> bool {
        let is_optional = |param: &String| param.ends_with('?');
        let keeps_params = self.params.len() >= old.params.len()
            && old.params.iter().zip(&self.params).all(|(old, new)| !is_optional(old) || old == new);
        let keeps_option =
            |option: &String| self.options.contains(option) || self.params.contains(&format!("{option}?"));
        self.name == old.name
            && keeps_params
            && self.params[old.params.len()..].iter().all(is_optional)
            && old.options.iter().all(keeps_option)
    }
}

/// Each function in today's reference, under each of its names.
fn declared() -> Vec<Signature> {
    let page = Sandbox::on(NATIVE).run(&["--reference"]).text();
    let mut signatures = Vec::new();
    for entry in page.split("\n### `").skip(1) {
        let (usage, text) = entry.split_once("`\n\n").unwrap();
        let main = Signature::parse(usage);
        let receiver = main.name.rfind('.').map_or("", |dot| &main.name[..=dot]);
        let aliases = text.lines().next().unwrap().split_once("Also called ").map_or("", |(_, list)| list);
        for alias in aliases.split('`').skip(1).step_by(2) {
            signatures.push(Signature { name: format!("{receiver}{alias}"), ..Signature::parse(usage) });
        }
        signatures.push(main);
    }
    signatures
}

#[test]
fn the_frozen_files_are_unchanged() {
    for (name, checksum) in FROZEN {
        let bytes = std::fs::read(project_file(&format!("tests/data/{name}"))).unwrap();
        assert_eq!(xxh3_64(&bytes), checksum, "{name} was edited");
    }
}

#[test]
fn each_function_takes_the_arguments_and_options_that_it_took() {
    let declared = declared();
    for usage in promised("function") {
        let old = Signature::parse(usage);
        assert!(declared.iter().any(|new| new.extends(&old)), "{usage} is no longer declared");
    }
}

#[test]
fn a_lost_parameter_or_option_is_noticed() {
    let extends = |new| Signature::parse(new).extends(&Signature::parse("f(t, axis?, #{ord})"));
    assert!(extends("f(x, axis?, ord?, #{more})"));
    for broken in ["f(t, #{axis, ord})", "f(t, dim?, #{ord})", "f(t, axis?)", "f(t, axis?, k, #{ord})"] {
        assert!(!extends(broken), "{broken}");
    }
}

#[test]
fn each_flag_is_accepted() {
    for flags in promised("flags") {
        let output = Sandbox::on(NATIVE).run(&flags.split(' ').collect::<Vec<_>>());
        assert_eq!(output.status, 0, "{flags}: {}", output.stderr);
    }
}

#[test]
fn each_command_runs() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("empty.rhai", "");
    for command in promised("command") {
        let output = sandbox.eval(command);
        assert_eq!(output.status, 0, "{command}: {}", output.stderr);
    }
}

#[test]
fn the_frozen_script_passes() {
    let output = Sandbox::on(NATIVE).run(&[&project_file("tests/data/release/0.1.0.rhai")]);
    assert_eq!(output.text(), "passed");
}
