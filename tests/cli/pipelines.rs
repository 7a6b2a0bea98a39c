//! Data through standard input and output, and what else a script needs among other commands.
#![cfg(unix)]

use crate::sandbox::{NATIVE, Output, Sandbox};

fn sh(sandbox: &Sandbox, lines: &str) -> Output {
    Output::of(&mut sandbox.shell_lines(lines))
}

fn piped(input: &str, code: &str) -> Output {
    Sandbox::on(NATIVE).run_with_input(&["-e", code], input)
}

#[test]
fn each_format_passes_through_a_pipe_as_the_bytes_of_its_file() {
    let matrix = r#"constant([[1, 2], [3, 250]], "uint8")"#;
    let map = format!("#{{m: {matrix}}}");
    let sound = "#{samples: [0.5, -0.25], rate: 8000}";
    let formats = ["csv", "tsv", "csv.gz", "json", "npy", "png", "jpg", "idx"].map(|format| (format, matrix));
    for (format, value) in formats.into_iter().chain([("npz", &*map), ("safetensors", &map), ("wav", sound)])
    {
        let lines = format!(
            r#"tensorsh -e 'save("a.{format}", {value}); save("-", {value}, #{{format: "{format}"}}); 7' > piped
            cmp piped a.{format}
            cat piped | tensorsh -e 'let read = load("-", #{{format: "{format}"}}).to_json();
                read == load("a.{format}").to_json() && read == load("piped", #{{format: "{format}"}}).to_json()'"#
        );
        assert_eq!(sh(&Sandbox::on(NATIVE), &lines).text(), "true", "{format}");
    }
}

#[test]
fn only_data_reaches_the_output() {
    let code = r#"for i in progress(0..1) { save("-", #{name: ["Zoë"]}); } hist([1, nan], #{file: "h.svg"}); "done""#;
    for output in [piped("", code), Sandbox::on(NATIVE).pipe(&format!("{code}\n1 + 1"))] {
        assert_eq!(output.stdout, "name\nZoë\n");
        assert!(output.stderr.contains("warning"));
    }
    let failed = piped("", r#"save("-", #{a: [1], b: ["x"]}, #{format: "safetensors"})"#);
    assert_eq!((failed.status, &*failed.stdout), (1, ""));
}

#[test]
fn text_and_tables_are_read_from_what_is_left() {
    assert_eq!(piped("é\r\n", r#"write_text("-", read_text("-").to_upper())"#).stdout, "É\r\n");
    assert_eq!(piped("", r#"read_text("-").len()"#).text(), "0");
    assert_eq!(piped("9\n1;2\n3;4", r#"read_line(); sum(load("-"))"#).text(), "10.0");
    assert_eq!(piped("b,a\n1,2", r#"`${table_columns("-")[0]} ${load_table("-").a}`"#).text(), "b [2]");
}

#[test]
fn input_that_cannot_be_read_says_why() {
    for (input, code, words) in [
        ("", r#"load("-")"#, "standard input: it is empty"),
        ("", r#"load("-", #{format: "npy"})"#, "it is empty"),
        ("1,2", r#"load("-"); load_table("-")"#, "read to its end already"),
        ("a\n1", r#"table_columns("-"); load_table("-"); load_table("-")"#, "read to its end already"),
        ("1,2\n3,4\n5", r#"load("-")"#, "standard input: line 3"),
        ("1,2", r#"load("-", #{format: "npy"})"#, "standard input: not a valid .npy"),
        ("[[1, 2]]", r#"load("-")"#, r#"#{format: "json"}"#),
        ("1", r#"load("-", #{format: "jsno"})"#, "did you mean `json`"),
        ("1", r#"load("-", #{format: "npy.gz"})"#, "only text and IDX"),
        ("1", r#"load("-", #{format: "gguf"})"#, "only from a file"),
    ] {
        piped(input, code).fails_with(&[words, ":1:"]);
    }
    let sandbox = Sandbox::on(NATIVE);
    sandbox.pipe("let a = 1;\nload(\"-\")\n1,2\n").fails_with(&["holds the script", ":2:"]);
    sandbox.run_with_input(&["/dev/stdin"], "load(\"-\");").fails_with(&["holds the script"]);
    let forgotten = r#"tensorsh -e 'save("-", [1], #{format: "npy"})' | tensorsh -e 'load("-")'"#;
    sh(&sandbox, forgotten).fails_with(&[r#"#{format: "npy"}"#]);
}

#[test]
fn every_kind_of_output_ends_quietly_at_a_closed_pipe() {
    let sandbox = Sandbox::on(NATIVE);
    let saves =
        ["csv", "json", "npy"].map(|format| format!(r#"save("-", [1], #{{format: "{format}"}}); exit(9)"#));
    let others = [r#"write_text("-", "a"); exit(9)"#, "plot([1, 2]); exit(9)", "eye(2)", ":help"];
    let codes = saves.iter().map(String::as_str).chain(others).map(|code| vec!["-e", code]);
    for args in codes.chain(["--example", "--reference", "--help"].map(|flag| vec![flag])) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command().args(&args).stdout(writer).output().unwrap();
        // A process that another test starts may hold the pipe open for a moment.
        assert!(
            matches!(output.status.code(), Some(0 | 9)) && output.stderr.is_empty(),
            "{args:?}: {output:?}"
        );
    }
}

#[test]
fn a_named_pipe_is_written_and_not_replaced() {
    let lines =
        r#"mkfifo a.csv; exec 3<> a.csv; tensorsh -e 'save("a.csv", [7])'; test -p a.csv; head -n 1 <&3"#;
    assert_eq!(sh(&Sandbox::on(NATIVE), lines).text(), "7");
}

#[test]
fn an_executable_script_has_its_own_lines_and_flags() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("tool", "#!/usr/bin/env tensorsh\nprint(ARGS);\nthrow \"late\";\n");
    let output = sh(&sandbox, "chmod +x tool; ./tool --help -e - -- 'a b'");
    output.fails_with(&["late", "tool:3:"]);
    assert_eq!(output.stdout.trim(), r#"["--help", "-e", "-", "--", "a b"]"#);
}

#[test]
fn glob_matches_as_a_shell_does() {
    let sandbox = Sandbox::on(NATIVE);
    for name in ["runs/b.csv", "runs/a.csv", "runs/.c.csv", "runs/old/d.csv", "runs/.git/e.csv", "runs/f.txt"]
    {
        sandbox.write(name, "");
    }
    let found =
        |pattern: &str| sandbox.eval(&format!("for path in glob({pattern:?}) {{ print(path); }}")).text();
    assert_eq!(found("runs/*.csv"), "runs/a.csv\nruns/b.csv");
    assert_eq!(found("runs/**/[b-e].csv"), "runs/b.csv\nruns/old/d.csv");
    assert_eq!(found("runs/.*"), "runs/.c.csv\nruns/.git");
    assert_eq!(found("~/runs/?.txt"), sandbox.path("runs/f.txt").to_str().unwrap());
    assert_eq!(found("runs/old/**"), "runs/old/d.csv");
    assert_eq!(found("none/*"), "");
    sandbox.eval(r#"glob("a[")"#).fails_with(&["is no pattern"]);
}

#[test]
fn a_script_finds_its_own_files_after_chdir() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("app/part.rhai", "fn value() { 3 }");
    sandbox.write("app/own.txt", "own");
    sandbox.write("data/here.txt", "here");
    let code = r#"chdir("data"); import "part" as part;
        print([part::value(), read_text(`${script_dir()}/own.txt`), read_text("here.txt")]);"#;
    sandbox.write("app/main.rhai", code);
    assert_eq!(sandbox.run(&["app/main.rhai"]).text(), r#"[3, "own", "here"]"#);
}
