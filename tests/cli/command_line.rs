//! Scripts, flags and exit statuses.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use crate::sandbox::Sandbox;

#[test]
fn a_script_gets_its_arguments_whatever_its_line_ends() {
    let sandbox = Sandbox::new();
    sandbox.write("a.rhai", "\u{feff}#!/usr/bin/env tensorsh\r\nfn second() { ARGS.get(1) }\r\nprint(`${ARGS[0]} ${second()}`);\r\n");
    assert_eq!(sandbox.run(&["a.rhai", "one", "--device"]).text(), "one --device");
}

#[test]
fn imports_are_relative_to_the_importing_file() {
    let sandbox = Sandbox::new();
    sandbox.write("app/main.rhai", "import \"lib/a\" as a; print(a::value());");
    sandbox.write("app/lib/a.rhai", "import \"b\" as b; fn value() { b::value() + 1 }");
    sandbox.write("app/lib/b.rhai", "fn value() { 41 }");
    assert_eq!(sandbox.run(&["app/main.rhai"]).text(), "42");
    sandbox.write("app/lib/b.rhai", "import \"a\" as a;");
    sandbox.run(&["app/main.rhai"]).fails_with(&["imports itself"]);
}

#[test]
fn a_wrong_call_has_status_2() {
    for args in [
        &["--nonsense"][..],
        &["missing.rhai"],
        &["."],
        &["--device", "/tpu:0"],
        &["--threads", "0"],
        &["--tune", "x"],
    ] {
        let output = Sandbox::new().run(args);
        assert_eq!((output.status, output.stdout.as_str()), (2, ""), "{args:?}: {}", output.stderr);
    }
}

#[test]
fn the_shell_can_follow_a_script() {
    assert_eq!(Sandbox::new().run_with_input(&["-i", "-e", "let n = 20;"], "n + 1\n").text(), "21");
}

#[test]
fn placement_is_logged_to_stderr() {
    let output = Sandbox::new().run(&["--log-device-placement", "-e", "softmax(ones([2]))[0].eval()"]);
    assert!(output.stderr.contains("softmax (softmax): ts:native:cpu"), "{}", output.stderr);
    assert_eq!(output.text(), "0.5");
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command();
    let mut child = command
        .args(["-e", "loop { print(1); }"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[cfg(unix)]
#[test]
fn an_interrupt_has_status_130() {
    let sandbox = Sandbox::new();
    let code = "print(\"started\"); loop { try { run(ones([99]) + 1); } catch {} }";
    let mut child =
        sandbox.command().args(["-e", code]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn exit_ends_the_process_with_its_status_from_anywhere() {
    let sandbox = Sandbox::new();
    sandbox.write("leave.rhai", "exit(3);");
    for call in [
        "exit(3)",
        "try { import \"leave\" as leave; } catch {}",
        "try { [1].map(|x| exit(3)); } catch {}",
        "let pair = [2, 1]; pair.sort(|a, b| exit(3))",
        "with_device(\"/cpu:0\", || exit(3))",
    ] {
        let code = format!("print(1);\n{call};\nprint(2);");
        sandbox.write("main.rhai", &code);
        for output in [sandbox.run(&["main.rhai"]), sandbox.eval(&code), sandbox.pipe(&code)] {
            assert_eq!((output.status, &*output.stdout, &*output.stderr), (3, "1\n", ""), "{call}");
        }
    }
    assert_eq!(sandbox.pipe("1\nexit()\n2").text(), "1");
    assert_eq!(sandbox.eval("exit(\"done\"); 2").text(), "done");
    sandbox.eval("exit(256)").fails_with(&["0 to 255", "256", ":1:"]);
    sandbox.eval("exit(-1)").fails_with(&["0 to 255"]);
}
