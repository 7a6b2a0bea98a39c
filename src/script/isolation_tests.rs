//! Two runtimes in one process, even on one thread, share nothing that a script can see.

use std::rc::Rc;

use super::{Failure, Interpreter};
use crate::console::Capture;
use crate::runtime::Runtime;

struct Instance {
    interpreter: Interpreter,
    runtime: Rc<Runtime>,
    output: Capture,
}

impl Instance {
    fn new() -> Instance {
        let (runtime, output) = Runtime::captured();
        runtime.session.device.set(Some(crate::array::DeviceId::HOST));
        Instance { interpreter: Interpreter::new(runtime.clone(), &[]), runtime, output }
    }

    /// All that the code wrote, and then its error if it failed.
    fn run(&mut self, code: &str) -> String {
        let failure = self.interpreter.run_input(code).err();
        self.output.take() + failure.as_ref().map_or(String::new(), Failure::to_string).as_str()
    }
}

#[test]
fn text_warnings_and_pictures_go_to_their_own_sink() {
    let mut first = Instance::new();
    let mut second = Instance::new();
    let code =
        r#"print(eye(1)); eprint("aside"); 7 / 2; variable(1).assign(2); plot([1, 2], #{title: "rise"});"#;
    assert!(first.interpreter.run_input(code).is_ok());
    assert_eq!(second.run("print(2)"), "2\n");

    let written = first.output.take();
    assert!(written.starts_with("[[1.]]\naside\nwarning: <input>:1: 7 / 2 is 3"), "{written}");
    assert!(written.contains("never run") && written.contains("rise"), "{written}");
    // A warning that is given once is given once in each.
    let mut third = Instance::new();
    assert!(third.run("7 / 2;").contains("7 / 2 is 3"));
}

#[test]
fn names_definitions_counts_and_settings_are_apart() {
    let mut first = Instance::new();
    let mut second = Instance::new();
    let changes = r#"
        let w = get_variable("w", [1], #{initializer: 1.0});
        constant(1); run(eye(2) + 1);
        register_op("mine", #{kernel: "kernel void mine(global float *y) {}"});
        tuner().set_tuner_mode("rapid"); tuner().add_lws_to_table("k", [8, 1, 1]); 5"#;
    assert_eq!(first.run(changes), "");
    let look = r#"print([stats().plans_built > 0, global_variables().len(), constant(1).name,
        "mine" in supported_ops("opencl"), tuner().get_tuner_mode(), tuner().lws_table().len()]);"#;
    assert_eq!(second.run(look), "[false, 0, \"Const\", false, \"normal\", 0]\n");
    assert_eq!(first.run(look), "[true, 1, \"Const_1\", true, \"rapid\", 1]\n");
    assert!(second.run("ans").contains("unknown variable `ans`"));
    assert!(second.run(r#"get_variable("w")"#).contains("needs a shape"));
}

#[test]
fn a_draw_in_one_does_not_move_the_other() {
    let mut first = Instance::new();
    let mut second = Instance::new();
    first.run("set_random_seed(3)");
    second.run("set_random_seed(3)");
    let draw = "print(rand([4]))";
    let drawn = [first.run(draw), first.run(draw)];
    assert_ne!(drawn[0], drawn[1]);
    assert_eq!([second.run(draw), second.run(draw)], drawn);
}

#[test]
fn an_interrupt_stops_only_its_own() {
    let mut first = Instance::new();
    let mut second = Instance::new();
    first.runtime.console.interrupt.raise();
    // Large enough for each to start its threads.
    let work = "print(sum(arange(1000000)))";
    assert_eq!(second.run(work), "499999500000\n");
    assert_eq!(first.run(work), "interrupted");
    assert_eq!(first.run(work), "499999500000\n");
}

#[test]
fn a_runtime_goes_with_its_interpreter() {
    let mut instance = Instance::new();
    let code = r#"
        let kernel = "kernel void same(global const float *x, global float *y) {}";
        register_op("same", #{kernel: kernel, fallback: |x| x});
        let w = get_variable("w", [1], #{initializer: 2.0});
        print(call_op("same", [w]).breakpoint(|t, i, v| 0));"#;
    assert_eq!(instance.run(code), "[2.]\n");
    let devices = Rc::downgrade(&instance.runtime.devices);
    drop(instance);
    assert!(devices.upgrade().is_none());
}
