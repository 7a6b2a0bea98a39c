//! The real prompt, driven through a pseudo-terminal.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::sandbox::{Sandbox, project_file};

pub struct Terminal {
    child: Child,
    keys: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    pub fn open(sandbox: &Sandbox, args: &[&str]) -> Terminal {
        let [keys, slave] = crate::pty::open(40, 120);
        let mut command = sandbox.command();
        command.args(args).env("TERM", "xterm");
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        // As the controlling terminal, so that Ctrl-C is a signal.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            });
        }
        let child = command.spawn().unwrap();
        let (sender, screen) = channel();
        let mut output = keys.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                let _ = sender.send(bytes[..count].to_vec());
            }
        });
        let mut terminal = Terminal { child, keys, screen, unread: String::new() };
        terminal.wait_for("ts> ");
        terminal
    }

    /// What was written up to and including some text.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let Ok(bytes) = self.screen.recv_timeout(Duration::from_secs(60)) else {
                panic!("no {text:?} in {:?}", self.unread)
            };
            self.unread += &String::from_utf8_lossy(&bytes);
        }
        self.unread.drain(..self.unread.find(text).unwrap() + text.len()).collect()
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Types keys and Enter, and gives what is printed before the next prompt.
    #[track_caller]
    pub fn enter(&mut self, keys: &str) -> String {
        self.press(&format!("{keys}\r"));
        // The editor turns bracketed paste off when it hands over a line, and on again for the next.
        self.wait_for("\x1b[?2004l");
        self.wait_for("\x1b[?2004h").replace("\x1b[?2004h", "").replace('\r', "").trim().into()
    }

    pub fn leave(mut self) {
        self.press("\x04");
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

pub fn plain() -> Sandbox {
    Sandbox::new().with("NO_COLOR", "1")
}

#[test]
fn the_shell_outlives_values_that_double_for_ever() {
    let sandbox = plain();
    let mut shell = Terminal::open(&sandbox, &["--device", "/cpu:0"]);
    let cap = libc::rlimit { rlim_cur: 900 << 20, rlim_max: 900 << 20 };
    // SAFETY: the pointers are valid or null.
    assert_eq!(
        unsafe { libc::prlimit(shell.child.id() as _, libc::RLIMIT_AS, &cap, std::ptr::null_mut()) },
        0
    );
    shell.enter("let kept = 7; let a = ();");
    for start in ["a = \"text\";", "a = [blob(9999)];"] {
        shell.enter(start);
        for _ in 0..4 {
            assert!(shell.enter("loop { a += a; }").contains("too large for memory"));
        }
        assert_eq!(shell.enter("if a.len() > 1000 { kept }"), "7");
    }
    shell.leave();
}

#[test]
fn tab_completes_and_ans_is_the_last_value() {
    let sandbox = plain();
    sandbox.write("numbers.txt", "hello");
    let mut shell = Terminal::open(&sandbox, &[]);
    assert_eq!(shell.enter("let weights = arange(3);"), "");
    assert_eq!(shell.enter("wei\t.cums\t(0)"), "[0 1 3]\nshape [3], int64, on ts:native:cpu");
    assert_eq!(shell.enter("sum(ans, #{keepd\ttrue}).shape"), "[1]");
    assert_eq!(shell.enter("read_text(\"numb\t\")"), "hello");
    assert_eq!(shell.enter(":device ts:nat\t"), "ts:native:cpu");
    shell.leave();
}

#[test]
fn history_keeps_an_entry_of_several_lines_whole_for_the_next_shell() {
    let sandbox = plain();
    let mut shell = Terminal::open(&sandbox, &[]);
    assert_eq!([shell.enter("[700,"), shell.enter("7].len() * 21"), shell.enter("5")], ["", "42", "5"]);
    shell.leave();
    let mut shell = Terminal::open(&sandbox, &[]);
    assert_eq!(shell.enter("\x12700"), "42");
    shell.leave();
}

#[test]
fn the_first_history_opens_whole_even_after_a_write_that_was_cut_short() {
    let sandbox = plain();
    let old = std::fs::read(project_file("tests/data/stored/history")).unwrap();
    let damaged = [&old[..], b"cut \xc3"].concat();
    sandbox.write("data/tensorsh/history", &damaged);
    let mut shell = Terminal::open(&sandbox, &[]);
    assert_eq!([shell.enter("\x12.len"), shell.enter("5")], ["[3, 7]", "5"]);
    shell.leave();
    let added = b"\n[\"a\\\\nb\".len(),\\n7]\n5\n";
    assert_eq!(std::fs::read(sandbox.path("data/tensorsh/history")).unwrap(), [&damaged[..], added].concat());
}

#[test]
fn a_pasted_block_runs_with_its_commands() {
    let mut shell = Terminal::open(&plain(), &[]);
    let block = "let a = if false { 1 }\relse { 2 };\r:device /cpu:0\ra\r  * 4";
    assert_eq!(shell.enter(&format!("\x1b[200~{block}\x1b[201~")), "ts:native:cpu\n8");
}

#[test]
fn ctrl_c_and_errors_keep_the_state() {
    let mut shell = Terminal::open(&plain(), &[]);
    shell.enter("let v = variable(0); const K = 6; fn k() { global::K }");
    shell.press("print(`go ${K}`); loop { run(v.assign_add(1)); }\r");
    shell.wait_for("go 6");
    shell.press("\x03");
    shell.wait_for("interrupted");
    shell.wait_for("ts> ");
    assert!(shell.enter("v + nothing").contains("unknown variable `nothing`"));
    assert_eq!(shell.enter("[v.eval() >= 0, k()]"), "[true, 6]");
    shell.leave();
}

#[test]
fn init_is_read_by_the_prompt_alone_and_gives_way_to_a_script() {
    let sandbox = plain();
    sandbox.write("config/tensorsh/init.rhai", "fn greet() { \"hi\" } let a = 1; let b = 2;");
    sandbox.write("own.rhai", "let a = 10;");
    assert_eq!(Terminal::open(&sandbox, &["-i", "own.rhai"]).enter("[greet(), a, b]"), "[\"hi\", 10, 2]");
    sandbox.eval("greet()").fails_with(&["greet"]);
    sandbox.pipe("greet()").fails_with(&["greet"]);
}

#[test]
fn code_is_coloured_and_hinted_unless_no_color_is_set() {
    let mut shell = Terminal::open(&Sandbox::new().with("NO_COLOR", ""), &[]);
    shell.press("let p = softmax(");
    assert!(shell.wait_for("t, axis?)").contains("\x1b[35mlet\x1b[0m"));
    let mut shell = Terminal::open(&plain(), &[]);
    shell.press("let p = softmax([1]); 6 * 7\r");
    let screen = shell.wait_for("42");
    assert!(!screen.contains("\x1b[35m") && !screen.contains("axis"), "{screen:?}");
}

/// Presses Ctrl-C a moment after the code has started, and checks that the prompt soon comes back.
#[track_caller]
fn interrupt(shell: &mut Terminal, code: &str) {
    shell.press(&format!("print(6 * 7); {code}\r"));
    shell.wait_for("42");
    std::thread::sleep(Duration::from_millis(700));
    shell.press("\x03");
    let pressed = std::time::Instant::now();
    shell.wait_for("interrupted");
    shell.wait_for("ts> ");
    // The promise is a second. The rest is room for a busy machine, and the work takes far longer.
    assert!(pressed.elapsed() < Duration::from_secs(10), "{:?}", pressed.elapsed());
}

#[test]
fn ctrl_c_stops_a_huge_matmul_on_the_host_and_applies_nothing() {
    let mut shell = Terminal::open(&plain(), &["--device", "/cpu:0"]);
    shell.enter("let v = variable([1.0, 2.0]); run(v.assign_add(0)); let a = variable(ones([1, 16384]));");
    shell
        .enter("let write = v.assign(update_slice(v, [9.0], [0])); let m = broadcast_to(a, [16384, 16384]);");
    interrupt(&mut shell, "run([write, sum((m * write[0]) @ m)]);");
    assert_eq!(shell.enter("v.to_a()"), "[1.0, 2.0]");
    shell.leave();
}

#[test]
fn ctrl_c_ends_an_endless_loop_in_the_graph_and_applies_nothing() {
    let mut shell = Terminal::open(&plain(), &["--device", "/cpu:0"]);
    shell.enter("let small = variable(1); let large = variable(ones([5000]));");
    for name in ["small", "large"] {
        interrupt(
            &mut shell,
            &format!("run(while_loop(|s| true, |s| max({name}.assign_add(1)) > 0, true));"),
        );
    }
    assert_eq!(shell.enter("[small, max(large)]"), "[1, 1.0]");
    shell.leave();
}

#[test]
fn ctrl_c_ends_the_wait_for_a_long_kernel() {
    for device in crate::sandbox::opencl_devices() {
        let mut shell = Terminal::open(&plain(), &["--device", device]);
        shell.enter("let x = variable(ones([1000000]));");
        interrupt(&mut shell, "sum(sin(expand_dims(x, 1) + x)).eval()");
        assert_eq!(shell.enter("x.shape"), "[1000000]");
        shell.child.kill().and_then(|()| shell.child.wait()).unwrap();
    }
}

#[test]
fn a_second_ctrl_c_warns_and_a_third_quits() {
    let mut shell = Terminal::open(&plain(), &[]);
    shell.press("print(6 * 7); sleep(100);\r");
    shell.wait_for("42");
    shell.press("\x03");
    std::thread::sleep(Duration::from_millis(300));
    shell.press("\x03");
    shell.wait_for("press Ctrl-C again to quit");
    shell.press("\x03");
    shell.wait_for("did not stop");
    assert_eq!(shell.child.wait().unwrap().code(), Some(130));
}

#[test]
fn exit_leaves_the_prompt_with_its_status() {
    let sandbox = plain();
    let mut shell = Terminal::open(&sandbox, &[]);
    assert!(shell.enter("exit(300)").contains("0 to 255"));
    shell.press("exit(3)\r");
    assert_eq!(shell.child.wait().unwrap().code(), Some(3));
}

#[test]
fn a_long_wait_for_a_kernel_shows_progress_and_ctrl_c_ends_it() {
    let Some(sandbox) = crate::mock_driver::mock("stall=atan(") else { return };
    let mut terminal = Terminal::open(&sandbox, &["--device", "/ts:opencl"]);
    terminal.press("let w = variable([1.0, 2.0]); run(w.assign(atan(w)))\r");
    terminal.wait_for("compiling kernels: 0 of 1");
    terminal.press("\x03");
    terminal.wait_for("interrupted");
    terminal.wait_for("ts> ");
    terminal.press("w.to_a()[1] * 21\r");
    terminal.wait_for("42.0");
}
