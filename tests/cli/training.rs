//! Steps of training and the layers that have state. tests/oracle/training.py compares their numbers with PyTorch's.

use crate::sandbox::{NATIVE, Sandbox, all_devices, project_file};

fn eval(code: &str) -> String {
    Sandbox::on(NATIVE).eval(code).text()
}

#[test]
fn batch_norm_updates_once_in_any_run_that_needs_it() {
    let start = "let [m, v, scale, bias] = [0.0, 1.0, 1.0, 0.0].map(|value| variable([value]));
        let x = variable([[1.0], [3.0]]);
        let y = batch_norm(x, m, v, scale, bias, #{training: true, momentum: 0.5});
        let slopes = gradients(y * y, [x, scale, bias]);";
    // The batch has the mean 2 and the unbiased variance 2.
    let code = format!(
        "{start} for fetch in slopes + [y, slopes + [y], x] {{
            run(global_variables_initializer()); run(fetch); print(concat([m, v]).to_a());
        }}"
    );
    assert_eq!(eval(&code), "[1.0, 1.5]\n".repeat(5) + "[0.0, 1.0]");
    assert_eq!(eval(&format!("enable_eager_execution(); {start} concat([m, v]).to_a()")), "[1.0, 1.5]");
}

#[test]
fn a_step_that_accumulates_clips_and_skips_is_one_plan_that_reads_nothing_back() {
    let code = r#"let w = variable([1.0, 1.0]);
        let [at, step] = [variable(0), create_global_step()];
        let slopes = constant([[3.0, 0], [3, 8], [inf, 0], [1, 1], [0, 1], [0, 0]]);
        let options = #{accumulate: 2, clip_norm: 1, loss_scale: "dynamic", global_step: step};
        let train = [sgd(1).minimize(sum(w * slopes[at]), options), at.assign_add(1)];
        run(group(train));
        let before = stats();
        for count in 0..5 { run(group(train)); }
        let after = stats();
        with_device("/cpu:0", || assert_close(w, [1 - 0.6, 1 - 0.8 - 0.5]));
        [step.to_i(), after.plans_built - before.plans_built, after.bytes_to_host - before.bytes_to_host]"#;
    for device in all_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "[2, 0, 0]", "{device}");
    }
}

#[test]
fn a_dynamic_scale_saves_float16_gradients_and_adapts() {
    let code = r#"let w = variable(1.0);
        let loss = (w.cast("float16") * 1e-4).cast("float32") * 1e-4;
        run(sgd(1e7).minimize(loss));
        let unscaled = w.to_f();
        run(sgd(1e7).minimize(loss, #{loss_scale: "dynamic"}));
        assert_close(w, 0.9, #{rtol: 1e-3});

        // 65,536 is past the range of float16.
        let train = momentum(0, 0).minimize(w.cast("float16"), #{loss_scale: "dynamic"});
        let scale = global_variables().filter(|v| v.name == "momentum/loss_scale")[0];
        let scales = [1, 1999, 1, 1].map(|runs| { for count in 0..runs { run(train); } scale.to_i() });
        [unscaled, scales]"#;
    assert_eq!(eval(code), "[1.0, [32768, 32768, 65536, 32768]]");
}

#[test]
fn a_frozen_variable_stays_out_of_later_steps() {
    let code = "let model = #{a: variable(1.0), b: variable(1.0, #{trainable: false})};
        let loss = model.a + model.b;
        let earlier = sgd(0.5).minimize(loss);
        for v in trainable_variables() { v.trainable = false; }
        model.b.trainable = true;
        run(sgd(0.25).minimize(loss));
        run(earlier);
        [model.a.to_f(), model.b.to_f(), model.a.trainable, model.b.trainable, loss.trainable]";
    assert_eq!(eval(code), "[0.5, 0.75, false, true, false]");
}

#[test]
fn an_array_of_matrices_is_one_table_and_warns_once() {
    let code = "for i in 0..2 { print(embedding_lookup([eye(2), eye(2)], [1]).shape); }
        embedding_lookup([[1, 2], [3, 4]], 1); let row = embedding_lookup(ones(2, 2, 2), 1);";
    let output = Sandbox::on(NATIVE).eval(code);
    assert_eq!(output.stdout, "[1, 2, 2]\n[1, 2, 2]\n");
    assert!(
        output.stderr.lines().count() == 1 && output.stderr.contains("partition_strategy"),
        "{}",
        output.stderr
    );
}

#[test]
fn bad_input_is_named() {
    let script = project_file("tests/scripts/bad_training.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script]).text(), "bad training: ok");
}

#[test]
fn a_schedule_that_no_step_advances_warns() {
    let warns = |steps: &str| {
        let start = "let w = variable(1.0); let step = create_global_step();
            let optimizer = sgd(cosine_decay(0.1, step, 10, #{warmup: 2}));";
        let output = Sandbox::on(NATIVE).eval(&format!("{start} run({steps})"));
        let warns = output.stderr.contains("does not advance");
        output.text();
        warns
    };
    assert!(warns("optimizer.minimize(w)") && warns("optimizer.apply_gradients([[1.0, w]])"));
    assert!(!warns("optimizer.minimize(w, #{global_step: ()})") && !warns("sgd(0.1).minimize(w)"));
    assert!(!warns("[optimizer.minimize(w, #{global_step: step}), optimizer.minimize(variable(1.0))]"));
}

#[test]
fn a_feed_takes_narrower_integers_only() {
    let fed = |dtype: &str, value: &str| {
        Sandbox::on(NATIVE).eval(&format!(
            r#"(placeholder("{dtype}", [-1], #{{name: "x"}}) * 4000000).eval(#{{x: {value}}})"#
        ))
    };
    assert_eq!(fed("int64", "array([1000, -1])[::-1]").text(), "[  -4000000 4000000000]");
    fed("int32", r#"array([1], "int64")"#).fails_with(&["takes int32", "cast"]);
    fed("uint64", "array([-1])").fails_with(&["takes uint64", "cast"]);
    fed("float32", "array([1])").fails_with(&["takes float32", "cast"]);
}

#[test]
fn a_cell_of_a_table_serves_as_a_string_or_a_path() {
    let code = r#"save("vocab.json", #{a: 0, b: 1, ab: 2}); write_text("merges.txt", "a b");
        write_text("t.csv", "text,file\naab,merges.txt\n");
        let table = load_table("t.csv");
        for text in table.text { print(tokenizer(".").encode(text)); }
        read_text(table.file[0])"#;
    assert_eq!(eval(code), "[0, 2]\na b");
}

#[test]
fn pytorchs_names_get_hints() {
    for (code, hint) in [
        ("cross_entropy(eye(2), [0, 1])", "sparse_softmax_cross_entropy"),
        ("adam().zero_grad()", "minimize"),
        ("ones(2).clone()", "t.copy()"),
        ("ones(2).map(|x| x)", "tolist"),
    ] {
        Sandbox::on(NATIVE).eval(code).fails_with(&[hint]);
    }
}
