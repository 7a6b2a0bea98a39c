//! `vmap`, Jacobians and gradients of a user's own. `oracle/transforms.py` has their values from PyTorch.

use crate::sandbox::{NATIVE, Sandbox, all_devices, opencl_devices, project_file};

fn check_in(sandbox: Sandbox, code: &str) {
    let output = sandbox.eval(code);
    assert_eq!((output.status, output.stderr.as_str()), (0, ""), "{code}");
}

fn check(code: &str) {
    check_in(Sandbox::on(NATIVE), code);
}

#[test]
fn vmap_of_each_function_is_a_stack_of_its_results() {
    let seed = std::env::var("TENSORSH_SEED").unwrap_or("0".into());
    let output = Sandbox::on(NATIVE).run(&[&project_file("tests/scripts/batching.rhai"), &seed, "2"]);
    assert!(output.text().ends_with("functions agree"));
}

#[test]
fn states_and_shared_values_are_mapped() {
    check(
        r#"let batch = #{x: [[1, 2], [3, 4]], scale: constant([10, 100])};
        let r = vmap(|p, name, f| #{sum: f.call(p.x) * p.scale, rest: [name.len(), ()]},
            [batch, "abc", |x| sum(x)], #{axes: [0, (), ()]});
        assert_close(r.sum, [30, 700]); assert_close(r.rest[0], [3, 3]); assert(r.rest[1] == ());
        assert_close(vmap(|x| sum(x), [batch.x], #{axes: -1}), [4, 6]);
        assert_close(vmap(|x| x * 2, [1, 2, 3]), [2, 4, 6]);"#,
    );
}

#[test]
fn a_closure_from_a_module_is_mapped() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("lib.rhai", "fn scaler(k) { |x| x * k } fn apply(f, xs) { vmap(f, [xs]) }");
    check_in(
        sandbox,
        r#"import "lib" as lib; assert_close(vmap(lib::scaler(2), [[1, 2]]), [2, 4]);
        assert_close(lib::apply(|x| x + 1, [1, 2]), [2, 3]);"#,
    );
}

#[test]
fn each_example_draws_its_own_numbers() {
    check(
        "set_random_seed(1); let outside = random_normal([]);
        let [fresh, fixed, common] = vmap(|a| vmap(|b| [random_normal([]), randn([]), outside], [zeros([70])]), [zeros([70])]);
        for draws in [fresh, fixed] {
            assert_close([mean(std(draws, 0)), mean(std(draws, 1))], [1, 1], #{atol: 0.05});
        }
        assert_close(std(common), 0); assert_close(run(fixed), run(fixed));
        assert(run(fresh).to_a() != run(fresh).to_a());
        let [dropped, slopes] = vmap(|x| { let y = dropout(x, 0.5); [y] + gradients(y, [x]) }, [ones([9, 50])]);
        assert_close(max(abs(dropped - slopes)), 0);",
    );
}

#[test]
fn eager_mode_runs_the_whole_batch_once() {
    check(
        "enable_eager_execution(); let v = variable(2.0); let x = ones([2, 99]);
        let r = vmap(|x| #{y: dropout(x, 0.5) * v}, [x]); v.assign(3);
        assert_close(max(r.y), 4); assert_close(gradients(r.y, [x])[0], r.y);
        assert(r.y[0].to_a() != r.y[1].to_a()); assert(executing_eagerly());",
    );
}

#[test]
fn a_long_chain_in_the_closure_is_flushed_and_still_mapped() {
    check(
        "let y = vmap(|x| { let k = zeros([2]); for i in 0..300 { k += 1; x += k; } x }, [[0.0, 1.0]]);
        assert_close(y, [[45150, 45150], [45151, 45151]]);",
    );
}

#[test]
fn a_branch_that_an_example_does_not_take_cannot_harm_it() {
    let code = "let a = constant([10, 20, 30]);
        assert_close(vmap(|i| cond(i < 3, || a[i] + gather(a, [i])[0], || -1), [[0, 5, 2]]), [20, -1, 60]);
        let x = constant([4.0, -1.0, 0.0]); let w = constant(1.0);
        let [by_x, by_w] = gradients(vmap(|x| cond(x > 0, || sqrt(x * w), || x), x), [x, w]);
        assert_close(by_x, [0.25, 1, 1]); assert_close(by_w, 1);
        assert_close(vmap(|x| cond(x != 0, || inv(x * eye(2))[0, 0], || 9.0), x), [0.25, -1, 9]);";
    all_devices().for_each(|device| check_in(Sandbox::on(device), code));
}

#[test]
fn an_assignment_through_a_mask_is_mapped() {
    check("assert_close(vmap(|x| { x[x < 0] *= -2; x }, [[[1.0, -1.0], [-2.0, -3.0]]]), [[1, 2], [4, 6]]);");
}

#[test]
fn checks_and_breakpoints_see_the_whole_batch() {
    check(
        "let seen = []; let y = vmap(|x| (x * 2).breakpoint(|t, inputs, value| seen.push(value)) + 1, [[1, 2]]);
        run(y); assert_close(seen, [[2, 4]]); run(vmap(|x| assert_equal(x, 1), [[1, 1]]));",
    );
}

#[test]
fn a_users_op_is_looped_over_with_one_warning() {
    let code = r#"register_op("twice", #{
            kernel: `__kernel void twice(__global const float *x, __global float *y) {
                y[get_global_id(0)] = 2 * x[get_global_id(0)]; }`,
            gradient: |g, x| [3 * g], fallback: |x| 2 * x});
        let x = constant([[1.0, 2.0], [3.0, 4.0]]);
        for i in 0..2 {
            let y = vmap(|x| call_op("twice", [x]), x);
            assert_close(y, 2 * x); assert_close(gradients(y, [x])[0], fill([2, 2], 3.0));
        }"#;
    for device in opencl_devices().take(1).chain([NATIVE]) {
        let output = Sandbox::on(device).eval(code);
        assert_eq!(output.stderr.matches("runs once for each example").count(), 1, "{}", output.stderr);
        output.text();
    }
}

#[test]
fn what_cannot_be_mapped_is_an_error_at_its_line() {
    for (body, words) in [
        ("x[x > 0]", "the length of this result depends on the example"),
        ("zeros([argmax(x)])", "a shape depends on the example"),
        ("v.assign(x[0])", "each example would assign its own value to `v`"),
        ("cond(x[0] > 0, v.assign(1), v)", "no branch may assign"),
        ("cond(x[0] > 0, x, x[:1])", "both branches need one shape, not [3] and [1]"),
        ("print(x)", "has no value"),
        ("x[0].to_f()", "has no value"),
        ("x[cast(x[0], \"int32\") + 2]", "index 3 is out of range"),
        ("slice(x, [cast(x[0], \"int32\")], [3])", "a slice of 3 from 1 is out of range"),
    ] {
        let code =
            format!("let v = variable(0.0, #{{name: \"v\"}}); run(vmap(|x|\n{body}\n, [ones([2, 3])]));");
        Sandbox::on(NATIVE).eval(&code).fails_with(&[words, "<input>:2"]);
    }
}

#[test]
fn bad_arguments_are_named() {
    for (code, words) in [
        ("vmap(|a, b| a, [ones([2]), #{k: ones([3])}])", "`args[0]` has 2 examples, but `args[1].k` has 3"),
        ("vmap(|a, b| a, [ones([2]), 3])", "`args[1]` is int32[], which has no axis 0"),
        ("vmap(|a| a, [ones([2])], #{axes: [0, 0]})", "`axes` has 2 items"),
        ("vmap(|a| a, [ones([2])], #{axes: [()]})", "at least one tensor to map over"),
        ("vmap(|a| a, [placeholder(\"float32\")])", "rank"),
        ("vmap(|a| #{f: [|| 1]}, [ones([2])])", "but it has a closure at .f[0]"),
        (
            "let p = placeholder(\"float32\", [-1]); run(vmap(|a, b| a + b, [ones([2]), p]), [[p, [1]]])",
            "cannot become [2]",
        ),
        ("let x = ones([2]); gradients(x, [x], #{grad_ys: [ones([3])]})", "`grad_ys` has the shape [3]"),
        (
            "let x = ones([2]); custom_gradient(x, [x, x], |g| [g])",
            "for each tensor of [float32[2], float32[2]]",
        ),
        ("let x = ones([2]); custom_gradient(x, x, |g| sum(g))", "has the shape [] for `ones`"),
        ("let x = ones([2]); custom_gradient(x, x, |g| g[0].to_f())", "has no value"),
        ("let x = arange(2); jacobian(x, x)", "only floats have gradients"),
    ] {
        Sandbox::on(NATIVE).eval(code).fails_with(&[words]);
    }
}

#[test]
fn a_custom_gradient_replaces_the_usual_one() {
    check(
        "let x = constant([1.0, -3.0]); let w = variable(2.0);
        let clipped = custom_gradient(x, x, |g| clip(g, -4, 4));
        assert_close(gradients(clipped ** 2, [x])[0], [2, -4]);
        assert_close(jacobian(5 * tile(clipped, [2]), x), [[4, 0], [0, 4], [4, 0], [0, 4]]);

        let y = custom_gradient(x * w, #{x: x, w: w}, |g| #{x: g * x * x, w: ()});
        let slopes = gradients(y, #{x: x, w: w});
        assert_close(y, [2, -6]); assert_close(slopes.x, [1, 9]); assert_close(slopes.w, 0);
        assert_close(hessian(y, x), [[2, 0], [0, -6]]);

        let ys = vmap(|x| custom_gradient(x * w, [w], |g| [clip(g * x, -2, 2)]), x);
        run(sgd(1.0).minimize(sum(ys))); assert_close(w, 3);",
    );
}

#[test]
fn a_jacobian_goes_through_a_loop_and_the_rules_in_it() {
    check(
        "let k = constant(0.5);
        assert_close(jacobian(scan(|c, i| [c * k, c * k], 1.0, 4)[1], k), [1, 1, 0.75, 0.5]);
        let counted = |c, i| { let next = custom_gradient(c * k, [c, k], |g| [g, sign(g)]); [next, next] };
        assert_close(jacobian(scan(counted, 1.0, 4)[1], k), [1, 2, 3, 4]);
        let noisy = scan(|c, i| [c * random_normal([]), c], k, 4)[1];
        assert_close(max(abs(jacobian(noisy, k) * k - noisy)), 0);",
    );
}

#[test]
fn a_gradient_stops_within_attention() {
    check(
        "let q = randn([20, 16]); let v = randn([20, 16]); let weights = softmax(q @ q.T);
        let [by_q, by_v] = gradients(weights @ v, [q, v], #{stop_gradients: weights});
        assert_close(by_q, zeros([20, 16])); assert_close(by_v, weights.T @ ones([20, 16]));",
    );
}
