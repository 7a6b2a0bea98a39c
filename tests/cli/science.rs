//! Complex numbers, linear algebra and Fourier transforms, beyond the values that the oracle's cases check.

use crate::sandbox::{NATIVE, Sandbox, opencl_devices, project_file};

fn on_host(code: &str) -> String {
    Sandbox::on(NATIVE).eval(code).text()
}

#[test]
fn every_function_of_the_array_api_standard_is_there() {
    let listed = std::fs::read_to_string(project_file("tests/data/array_api_names.txt")).unwrap();
    let names: Vec<&str> =
        listed.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect();
    assert!(names.len() > 160);
    let reference = Sandbox::new().run(&["--reference"]).text();
    let aliases: Vec<&str> =
        reference.lines().filter_map(|line| Some(line.split_once("Also called")?.1)).collect();
    let is_known = |name: &&str| {
        reference.contains(&format!("### `{name}("))
            || aliases.iter().any(|list| list.contains(&format!("`{name}`")))
    };
    let missing: Vec<&str> = names.into_iter().filter(|name| !is_known(name)).collect();
    // `var` is reserved, and is `variance` here.
    assert_eq!(missing, ["__array_namespace_info__", "from_dlpack", "var"]);
}

#[test]
fn residuals_are_small_for_every_kind_of_matrix() {
    let script = project_file("tests/scripts/decompositions.rhai");
    assert_eq!(Sandbox::on(NATIVE).run(&[&script]).text(), "decompositions: ok");
}

#[test]
fn a_large_system_is_solved_on_several_threads() {
    let code = r#"let a = randn([200, 200], #{dtype: "float64", seed: 1}); let x = linspace(0, 1, 200, #{dtype: "float64"});
        print(max(abs(session(#{threads: 3}).run(solve(a, a @ x)) - x)) < 1e-10)"#;
    assert_eq!(on_host(code), "true");
}

#[test]
fn a_decomposition_is_computed_once_for_all_its_results() {
    // The matrix is made on the device, so each decomposition would fetch it anew.
    let code = "let [u, s, vh] = svd(variable(randn(300, 3)) * 2, #{full_matrices: false});
        s.to_a();
        let fetched = stats().bytes_to_host;
        vh.to_a();
        print(stats().bytes_to_host - fetched < 300)";
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "true");
    }
}

#[test]
fn complex_arithmetic_is_one_kernel() {
    let code = "let z = variable(complex(rand(99), rand(99)));
        let profiled = session(#{profile: true});
        profiled.run(conj(z) * z * complex(0, 2) + z);
        print(profiled.profile().len())";
    assert_eq!(on_host(code), "1");
}

#[test]
fn routines_run_on_the_host_between_a_devices_kernels() {
    let code = "let a = variable([[2.0, 1.0], [1.0, 3.0]]);
        assert_close(inv(a * 2) * 10, [[3, -1], [-1, 2]]);
        assert_close(gradients(det(a * 2), [a])[0], [[12, -4], [-4, 8]]);";
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).eval(code).text(), "");
    }
}

#[test]
fn a_device_transforms_and_factorises_as_the_host_does() {
    let script = project_file("tests/scripts/device_science.rhai");
    for device in opencl_devices() {
        assert_eq!(Sandbox::on(device).run(&[&script]).text(), "device science: ok");
    }
}

#[test]
fn a_device_names_the_bad_matrix_and_changes_no_variable() {
    let code = "let v = variable([1.0, 2.0]);
        let stack = stack([eye(2), outer(v, v)]);
        for bad in [inv(stack), cholesky(-stack[0])] {
            try { run([v.assign_add(1), bad]); synchronize(); } catch (error) { print(error); }
        }
        print(v);";
    for device in opencl_devices() {
        let text = Sandbox::on(device).eval(code).text();
        let lines: Vec<&str> = text.lines().collect();
        assert!(
            lines[0].contains("inv: matrix 1 of the stack is singular") && lines[0].contains(":3"),
            "{text}"
        );
        assert!(lines[1].contains("cholesky: the matrix is not positive definite"), "{text}");
        assert_eq!(lines[2], "[1. 2.]");
    }
}

#[test]
fn bad_input_is_named_with_its_line() {
    let cases = [
        ("print(solve([[1, 2], [2, 4]], [1, 2]))", "solve: the matrix is singular"),
        ("print(inv([eye(2), zeros(2, 2)]))", "matrix 1 of the stack is singular"),
        ("print(cholesky([[1, 2], [2, 1]]))", "is not positive definite"),
        ("print(svd([[nan, 1], [1, 2]]))", "holds NaN or infinity"),
        ("print(eig([[inf, 1], [1, 2]]))", "holds NaN or infinity"),
        ("print(qr([[nan, 1], [1, 2]]))", "holds NaN or infinity"),
        ("eigh(ones(2, 3))", "square matrices, not the shape [2, 3]"),
        ("det(ones(3))", "a matrix or a stack of them"),
        ("solve(eye(3), ones(2, 2))", "differ in their rows"),
        ("fft(zeros(0))", "at least one point"),
        ("fftn(ones(2, 2), #{axes: [0, -2]})", "twice"),
        ("complex([1], 2) < 1", "complex numbers have no order"),
        ("sort(complex([1], 2))", "complex numbers have no order"),
        ("gelu(complex([1], 2))", "does not take complex64 values"),
        ("let z = variable(complex(1, 2)); gradients(z * z, [z])", "of real values"),
        ("let t = zeros(2); t[0] = complex(1, 2)", "cannot be stored in a tensor of float32"),
        ("save(\"z.csv\", complex([1], 2))", "cannot hold complex numbers"),
        ("quantile([1, 2], 50)", "from 0 to 1, not 50"),
        ("print(bincount([1, -4]))", "one is -4"),
        ("print(interp(0, [1, 0], [1, 2]))", "`xp` must rise"),
        ("print(choice(3, 2, #{p: [1, -1, 1]}))", "not negative"),
    ];
    for (code, words) in cases {
        Sandbox::on(NATIVE).eval(&format!("\n{code}")).fails_with(&[words, ":2"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn work_that_does_not_fit_in_memory_is_an_error() {
    for code in ["print(rfft([1], 1000000000000))", "print(svd(ones(200000, 1))[1])"] {
        Sandbox::on(NATIVE).run_capped(&["-e", code]).fails_with(&["out of memory"]);
    }
}

#[test]
fn a_singular_matrix_changes_no_variable() {
    let code = "let v = variable([1.0, 2.0]);
        try { run([v.assign_add(1), inv(outer(v, v))]); } catch { print(v); }";
    assert_eq!(on_host(code), "[1. 2.]");
}

#[test]
fn extreme_values_spoil_only_what_depends_on_them() {
    let code = r#"let seconds = 1700000000 + arange(100);
        assert_close(cov(seconds), 100.0 * 101 / 12);
        assert_close(histogram(seconds, 4)[0], 25);
        assert_close(interp(seconds[50], seconds[::99], [0, 99]), 50);
        assert_close(interp([0, 1, 2, 2.5], [0, 1, 2, 3], [1, nan, inf, inf]), [1, nan, inf, inf]);
        assert_close(convolve([1, 2, 3], [1, nan]), [1, nan, nan, nan]);
        assert_close(variance([1, 3], #{correction: 0.5}), 2 / 1.5);
        assert_close(cholesky(complex([[4]], 5)), 2);
        assert_close(eigvalsh(complex([[0, nan], [1, 0]], diag([3, 5]))), [-1, 1]);
        let a = diag([50, 51]).cast("float64");
        assert_close(diagonal(gradients(expm(a) ** 2, [a])[0]), 2 * exp(2 * diagonal(a)));"#;
    assert_eq!(on_host(code), "");
}

#[test]
fn dropping_an_imaginary_part_warns() {
    let output = Sandbox::on(NATIVE).eval(r#"for i in 0..2 { print(complex([1], 2).cast("float32")); }"#);
    assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), ("[1.]\n[1.]\n", 1));
    assert!(output.stderr.contains("drops the imaginary part"));
}

#[test]
fn a_plain_complex_number_keeps_its_precision() {
    assert_eq!(on_host(r#"print(imag(complex(0, pi) * ones([], "float64")))"#), "3.141592653589793");
}

#[test]
fn complex_tensors_go_through_files_variables_and_optimizers() {
    let code = format!(
        r#"let z = load({:?});
        assert_close(z, complex([[1, 0], [3, -6]], [[2, 5], [-4, 0]]));
        save("z.npy", z.cast("complex128"));
        save("z.safetensors", #{{z: z}});
        assert_close(load("z.npy"), load("z.safetensors").z);

        let w = variable(zeros_like(z));
        let step = adam(0.5).minimize(sum(abs(w - z) ** 2));
        for i in 0..300 {{ run(step); }}
        save_variables("w.safetensors");
        run(w.assign_add(complex(0, 1)));
        restore_variables("w.safetensors");
        assert_close(w, z, #{{atol: 1e-3}});"#,
        project_file("tests/data/foreign/complex_big_endian.npy")
    );
    assert_eq!(on_host(&code), "");
}

#[test]
fn draws_follow_their_probabilities() {
    let code = "set_random_seed(0);
        let p = [0.1, 0.0, 0.2, 0.7];
        let close = #{atol: 0.01};
        assert_close(bincount(choice(4, 40000, #{p: p})) / 40000, p, close);
        assert_close(bincount(multinomial([log(p), zeros(4)], 40000)[0]) / 40000, p, close);
        assert_close(bincount(choice(4, 40000)) / 40000, 0.25, close);
        assert_close(sort(choice(4, 3, #{p: p, replace: false})), [0, 2, 3]);
        assert_close(sort(choice(50, 50, #{replace: false})), arange(50));
        let classes = multinomial(zeros(9), 30);
        print([run(classes).to_a() != run(classes).to_a(), shuffle(arange(50)).to_a() != arange(50).to_a()])";
    assert_eq!(on_host(code), "[true, true]");
}
