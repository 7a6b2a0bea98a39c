//! Every example in README.md and docs/ runs and prints what its page shows, and every link leads somewhere.
//!
//! A page's blocks run in order, in one folder that holds `scripts/`:
//!
//! | Block | Check |
//! |---|---|
//! | `rhai` | It is piped into the page's one shell. A line that ends in `// => text` must print that text |
//! | `sh` | It is run by `sh -e`, with `tensorsh` on the path |
//! | `output` | It is all that the block before it prints, on both streams. `…` stands for any text |
//! | `console` | Its `ts> ` lines are typed at a new prompt, which must answer with the other lines |
//!
//! A block may warn or fail only if its output shows that. Only the start of an error's report need be shown,
//! and the page then goes on in a new shell.
//!
//! A comment such as `# Needs the network.` or `// Needs a GPU.` keeps a block from running. One that needs
//! `OpenCL.` or `Open MPI.` runs where that is installed.

mod page;
mod runner;

use std::path::Path;

use rayon::prelude::*;

use crate::sandbox::{NATIVE, Sandbox, project_file};
use page::Page;

#[test]
fn every_example_prints_what_its_page_shows() {
    let pages = Page::all();
    // Its examples state values, not text, and `examples.rs` compares those.
    let written = pages.par_iter().filter(|page| !page.path.ends_with("reference.md"));
    let failures: Vec<String> = written.filter_map(|page| runner::run_examples(page).err()).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links().filter(|link| !link.contains("://")) {
            if !resolves(&page.path, link) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read(project_file("README.md").into());
    for page in Page::all().iter().filter(|page| page.path != readme.path) {
        assert!(readme.links().any(|link| page.path.ends_with(link)), "{}", page.path.display());
    }
}

fn resolves(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.into() } else { from.with_file_name(file) };
    target.exists() && (anchor.is_empty() || Page::read(target).anchors().any(|found| found == anchor))
}

#[test]
fn the_table_for_numpy_users_gives_its_values() {
    let tour = std::fs::read_to_string(project_file("docs/tour.md")).unwrap();
    let (_, table) = tour.split_once("## Coming from NumPy").unwrap();
    let mut script = String::from("let a = arange(6).reshape(2, 3);\n");
    let mut values = Vec::new();
    for row in table.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<&str> = row.split('`').collect();
        script += &format!("{}\n", cells[3]);
        values.push(cells[5]);
    }
    assert!(values.len() > 10);
    assert_eq!(Sandbox::on(NATIVE).pipe(&script).text(), values.join("\n"));
}

#[test]
fn a_page_that_misleads_is_caught() {
    let sandbox = Sandbox::new();
    let run = |text: &str| {
        sandbox.write("page.md", text);
        runner::run_examples(&Page::read(sandbox.path("page.md")))
    };
    let right =
        "```rhai\nlet a = 1;\na // => 1\n```\n```rhai\nprint(a);\nb\n```\n```output\n1\nerror: …`b`\n```";
    assert_eq!(run(right), Ok(()));
    for wrong in [
        "```rhai\n1 + 1 // => 3\n```",
        "```rhai\nprint(12);\n```\n```output\n1\n```",
        "```rhai\n1 / 2\n```",
        "```rhai\nmissing\n```",
        "```sh\nfalse\n```",
        "```bash\ntrue\n```",
        "```output\n1\n```",
    ] {
        assert!(run(wrong).is_err(), "{wrong}");
    }
}
