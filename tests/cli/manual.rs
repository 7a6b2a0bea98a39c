//! The manual's code runs, and gives the values that it shows.

use crate::sandbox::{NATIVE, Sandbox, code_blocks};

const TOUR: &str = include_str!("../../docs/tour.md");

/// Runs lines in one shell, and checks the value of each that comes with one.
fn check(lines: &[(&str, Option<&str>)]) {
    let marked = |(code, value): &(&str, Option<&str>)| match value {
        Some(_) => format!("write(\"=> \");\n{code}\n"),
        None => format!("{code}\n"),
    };
    let output = Sandbox::on(NATIVE).pipe(&lines.iter().map(marked).collect::<String>()).text();
    let shown: Vec<&str> = output.lines().filter_map(|line| line.strip_prefix("=> ")).collect();
    assert_eq!(shown, lines.iter().filter_map(|(_, value)| *value).collect::<Vec<_>>());
    assert!(shown.len() > 10);
}

#[test]
fn the_tour_gives_its_values() {
    let blocks = code_blocks("docs/tour.md");
    let lines = blocks
        .iter()
        .flat_map(|block| block.lines())
        .map(|line| line.split_once("// => ").map_or((line, None), |(code, value)| (code, Some(value))));
    check(&lines.collect::<Vec<_>>());
}

#[test]
fn pages_of_examples_run_with_no_warning() {
    for page in [
        "docs/loops.md",
        "docs/control-flow.md",
        "docs/attention.md",
        "docs/onnx.md",
        "docs/sorting.md",
        "docs/science.md",
        "docs/training.md",
        "docs/transforms.md",
    ] {
        let output = Sandbox::on(NATIVE).eval(&code_blocks(page).join("\n"));
        assert_eq!((output.status, output.stderr.as_str()), (0, ""), "{page}");
    }
}

#[test]
fn the_table_for_numpy_users_gives_its_values() {
    let rows =
        TOUR.lines().filter(|line| line.starts_with("| `")).map(|row| row.split('`').collect::<Vec<_>>());
    let setup = ("let a = arange(6).reshape([2, 3]);", None);
    check(&std::iter::once(setup).chain(rows.map(|cells| (cells[3], Some(cells[5])))).collect::<Vec<_>>());
}
