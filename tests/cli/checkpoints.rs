//! `save_variables` and `restore_variables`.

use crate::sandbox::{NATIVE, Sandbox, project_file};

/// It has each kind of state: weights, moments, steps, and streams with and without a seed of their own.
const MODEL: &str = r#"
    let w = variable(glorot_uniform([4, 2]), #{name: "w"});
    let step = variable(0, #{name: "step", trainable: false});
    let x = arange(12.0).reshape([3, 4]) / 12;
    let loss = mean(square(dropout(x, 0.5) @ w - random_normal([3, 2], #{seed: 7})));
    let train = adam(exponential_decay(0.1, step, 2, 0.5)).minimize(loss, #{global_step: step});
"#;
const FINISH: &str = "for i in 0..3 { run(train); } [step.to_i(), w.to_a(), permutation(9).to_a()]";

#[test]
fn training_resumed_in_a_new_process_equals_unbroken_training() {
    let sandbox = Sandbox::on(NATIVE);
    let unbroken =
        format!(r#"{MODEL} for i in 0..3 {{ run(train); }} save_variables("c.safetensors"); {FINISH}"#);
    let unbroken = sandbox.eval(&unbroken).text();
    assert!(unbroken.starts_with("[6, "), "{unbroken}");
    for model in [MODEL, &MODEL.replace("glorot_uniform", "zeros")] {
        assert_eq!(
            sandbox.eval(&format!(r#"{model} restore_variables("c.safetensors"); {FINISH}"#)).text(),
            unbroken
        );
    }
}

/// It is saved between two steps, after an overflow, and restored both before and after its step is built.
#[test]
fn accumulated_gradients_a_loss_scale_and_running_statistics_resume_to_the_same_bits() {
    let sandbox = Sandbox::on(NATIVE);
    let model = r#"let w = variable(randn([4, 2], #{seed: 1}));
        let [m, v] = [0, 1].map(|start| variable(fill([2], start * 1.0), #{trainable: false}));
        let step = create_global_step();
        let y = batch_norm(random_normal([5, 4]) @ w, m, v, #{training: true});
        let loss = sum(sin(y).cast("float16")) * 3;"#;
    let train = r#"let train = adamw(cosine_decay(0.1, step, 9, #{warmup: 2}))
        .minimize(loss, #{global_step: step, accumulate: 2, clip_norm: 1, loss_scale: "dynamic"});"#;
    let runs = "for i in 0..11 { run(train); }";
    let state = "print(step.to_i()); for v in global_variables() { print([v.name, v.to_a()]); }";
    let unbroken =
        sandbox.eval(&format!(r#"{model} {train} {runs} save_variables("c"); {runs} {state}"#)).text();
    assert!(unbroken.starts_with("9\n"), "{unbroken}");
    let restore = r#"restore_variables("c");"#;
    for start in [format!("{train} {restore}"), format!("{restore} {train}")] {
        assert_eq!(sandbox.eval(&format!("{model} {start} {runs} {state}")).text(), unbroken);
    }
}

#[test]
fn some_variables_are_saved_and_restored_alone() {
    let sandbox = Sandbox::on(NATIVE);
    let named = "let named = |name, value| variable(value, #{name: name});";
    let saved = r#"let all = ["a", "b", "c"].map(|name| named.call(name, 1.0));
        save_variables("c.safetensors", #{only: [all[0], "c"]}); load("c.safetensors").keys()"#;
    assert_eq!(sandbox.eval(&format!("{named} {saved}")).text(), r#"["a", "c"]"#);
    let restore = |first: &str| {
        sandbox.eval(&format!(
            r#"{named} let all = [named.call("a", {first}), named.call("b", 5.0)];
            let found = restore_variables("c.safetensors", #{{strict: false}});
            [found.missing, found.unexpected, run(all)]"#
        ))
    };
    assert_eq!(restore("5.0").text(), r#"[["b"], ["c"], [1.0, 5.0]]"#);
    restore("[5.0]").fails_with(&["nothing was restored", "`a` is float32 of shape [1]"]);
}

#[test]
fn a_loop_that_builds_each_step_resumes_too() {
    let sandbox = Sandbox::on(NATIVE);
    let model = "let w = variable(ones([8])); let optimizer = adam(0.1);";
    let steps = "for i in 0..3 { run(optimizer.minimize(sum(square(dropout(w, 0.5) - rand([8]))))); }";
    let unbroken = sandbox.eval(&format!(r#"{model} {steps} save_variables("c"); {steps} w.to_a()"#)).text();
    assert_eq!(
        sandbox.eval(&format!(r#"{model} restore_variables("c"); {steps} w.to_a()"#)).text(),
        unbroken
    );
}

/// The file is `MODEL` after three steps, and is never written again: later releases must read it.
/// The expected values are from the run that saved it, which went on unbroken.
#[test]
fn a_checkpoint_of_format_1_resumes() {
    let path = project_file("tests/data/stored/checkpoint_1.safetensors");
    let code = format!(
        "{MODEL} restore_variables({path:?}); let found = {{ {FINISH} }};
        assert_close(found[1], [[0.2537636, -0.7136029], [0.5652774, 0.3408791], [0.7133141, 0.4053237], [-0.6147522, -0.7287894]]); [found[0], found[2]]"
    );
    assert_eq!(Sandbox::on(NATIVE).eval(&code).text(), "[6, [5, 7, 2, 4, 1, 3, 0, 6, 8]]");
}

#[test]
fn a_mismatch_names_the_variable_and_restores_nothing() {
    let sandbox = Sandbox::on(NATIVE);
    let saved = r#"let a = variable(1.0, #{name: "a"}); let b = variable([2.0], #{name: "bias"});"#;
    sandbox.eval(&format!(r#"{saved} save_variables("c")"#)).text();
    for (other, words) in [
        (
            r#"variable([0.0, 0.0], #{name: "bias"})"#,
            "`bias` is float32 of shape [2], but was saved as float32 of shape [1]",
        ),
        (r#"variable([0], #{name: "bias"})"#, "`bias` is int32"),
        (r#"variable([0.0], #{name: "bais"})"#, "no variable `bais`; did you mean `bias`?"),
        ("()", "it holds `bias`, but there is no variable"),
    ] {
        let code = format!(
            r#"let a = variable(5.0, #{{name: "a"}}); let b = {other};
            try {{ restore_variables("c") }} catch (error) {{ print(error) }} a.to_f()"#
        );
        let output = sandbox.eval(&code).text();
        assert!(output.contains(words) && output.ends_with("\n5.0"), "{output}");
    }
    sandbox.eval(r#"restore_variables("c")"#).fails_with(&["no variables"]);
    let same_name = r#"let a = variable(1); reset_counters(); let b = variable(2); save_variables("d")"#;
    sandbox.eval(same_name).fails_with(&["two variables are named `Variable`"]);
}

#[test]
fn weights_restore_without_their_optimizer_and_from_plain_files() {
    let sandbox = Sandbox::on(NATIVE);
    let model = r#"let w = variable(1.0, #{name: "w"});"#;
    let train = r#"run(adam(0.25).minimize(w)); let kept = momentum(0.25, 0.5).minimize(w); run(kept);"#;
    sandbox
        .eval(&format!(r#"{model} {train} save_variables("c"); save("p.safetensors", #{{w: 3.0}})"#))
        .text();
    sandbox.eval(&format!(r#"{model} restore_variables("c"); assert_close(w, 0.5)"#)).text();
    assert_eq!(
        sandbox.eval(&format!(r#"{model} restore_variables("p.safetensors"); w.to_f()"#)).text(),
        "3.0"
    );
}

#[test]
fn a_later_format_is_refused() {
    let sandbox = Sandbox::on(NATIVE);
    let header = r#"{"__metadata__":{"tensorsh.checkpoint":"2"}}"#;
    sandbox.write("c", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
    sandbox.eval(r#"let w = variable(1); restore_variables("c")"#).fails_with(&["format 2", "upgrade"]);
}
