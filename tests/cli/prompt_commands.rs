//! `:cd`, `:!`, `:edit` and `:save`, which only the prompt has.
#![cfg(target_os = "linux")]

use crate::sandbox::{NATIVE, Sandbox};
use crate::terminal::{Terminal, plain};

fn sandbox() -> Sandbox {
    plain().with("TENSORSH_DEVICE", NATIVE).with("SHELL", "sh").with("VISUAL", "")
}

/// Types each entry, and gives what the last one printed.
fn type_all(sandbox: &Sandbox, args: &[&str], entries: &[&str]) -> String {
    let mut shell = Terminal::open(sandbox, args);
    let printed: Vec<String> = entries.iter().map(|entry| shell.enter(entry)).collect();
    shell.leave();
    printed.last().unwrap().clone()
}

#[test]
fn no_script_can_give_them() {
    let sandbox = sandbox();
    for command in [":! touch made", ":!touch made", ":cd .", ":edit", ":save made"] {
        sandbox.write("a.rhai", command);
        sandbox.run(&["a.rhai"]).fails_with(&[]);
        sandbox.eval(command).fails_with(&["only at the prompt"]);
        sandbox.pipe(&format!("1\n{command}")).fails_with(&["only at the prompt"]);
    }
    assert!(!sandbox.path("made").exists());
}

#[test]
fn commands_run_in_the_working_folder_and_the_shell_outlives_them() {
    let sandbox = sandbox();
    sandbox.write("my data/a.txt", "inside");
    let mut shell = Terminal::open(&sandbox, &[]);
    assert!(shell.enter(":cd missing").contains("missing: No such"));
    assert!(shell.enter(":cd my data").ends_with("/my data"));
    assert_eq!(shell.enter(":!cat a.txt | tr i I; echo"), "InsIde");
    assert!(shell.enter(":! exit 3").ends_with("status: 3"));
    // Three presses would quit the shell, if they were meant for it.
    shell.press(":! trap '' INT; echo $((6 * 7)); read line\r");
    shell.wait_for("42");
    for _ in 0..3 {
        shell.press("\x03");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    shell.press("\r");
    shell.wait_for("\x1b[?2004h");
    assert_eq!(shell.enter(r#"read_text("a.txt")"#), "inside");
    shell.leave();
}

#[test]
fn a_terminal_is_no_pipe() {
    let mut shell = Terminal::open(&sandbox(), &[]);
    assert!(shell.enter(r#"load("-")"#).contains("it is a terminal"));
    assert!(shell.enter(r#"save("-", [1], #{format: "npy"})"#).contains("binary data"));
    assert_eq!(shell.enter(r#"save("-", [[1, 2]]); 3"#), "1,2\n3");
    shell.leave();
}

#[test]
fn edited_code_runs() {
    let sandbox = sandbox().with("EDITOR", "sed -i s/oops/20/");
    sandbox.write("a $b.rhai", "let kept = oops + 2;");
    let mut shell = Terminal::open(&sandbox, &[]);
    shell.enter("oops + 1");
    assert_eq!(shell.enter(":edit"), "21");
    assert!(shell.enter(":edit").contains("unchanged"));
    shell.enter(":edit a $b.rhai");
    assert_eq!(shell.enter("kept"), "22");
    shell.leave();
    assert!(type_all(&self::sandbox().with("EDITOR", "false"), &[], &[":edit"]).contains("nothing was run"));
}

#[test]
fn a_saved_script_prints_what_the_prompt_showed() {
    let sandbox = sandbox();
    let entries = [
        "let gone = 1; gone",
        ":reset",
        "let a = arange(3.0) // no semicolon",
        "a.dtype",
        "sum(a[1:]).eval()",
        "ans * 2;",
        "nonsense(",
        ")",
        ":vars",
        "ans + 1",
        "fn twice(x) { x }",
        "fn twice(x) {",
        "  2 * x }",
        "let b = a[1:2, ...].len(); for i in 0..4 { b += 1; } twice(missing); let c = 1; fn late() { 9 }",
        "if b > 4 { twice(b) } else { 0 }",
        "let m = #{k: late()}",
        "m.k",
        ":! echo hello",
        ":save again.rhai",
    ];
    assert!(type_all(&sandbox, &["--dtype", "float64"], &entries).contains("`twice` was defined again"));
    assert_eq!(
        sandbox.run(&["again.rhai"]).text(),
        "float64\n3.0\n7.0\n10\n9",
        "{}",
        sandbox.read("again.rhai")
    );
    assert!(type_all(&sandbox, &[], &[":save again.rhai"]).contains("nothing to save"));
}

#[test]
fn a_saved_script_has_the_files_and_folders_that_the_prompt_had() {
    let sandbox = sandbox();
    sandbox.write("config/tensorsh/init.rhai", "fn one() { 1 }");
    sandbox.write("first.rhai", "#!/usr/bin/env tensorsh\nlet total = 10");
    sandbox.write("lib/part.rhai", "fn value() { 100 }");
    sandbox.write("lib/n.json", "1000");
    sandbox.write("lib/all.rhai", "import \"part\" as part; total += load(`${script_dir()}/n.json`);");
    sandbox.write("data/n.json", "10000");
    let sum = r#"total + one() + part::value() + load("n.json")"#;
    type_all(&sandbox, &["-i", "first.rhai"], &[":load lib/all.rhai", ":cd data", sum, ":save s.rhai"]);
    assert_eq!(Sandbox::on(NATIVE).run(&[sandbox.path("data/s.rhai").to_str().unwrap()]).text(), "11111");
}
