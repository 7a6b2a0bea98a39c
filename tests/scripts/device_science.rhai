// Holds a device's Fourier transforms and small factorisations to the host's in float64, which the oracle checks.
// With the arguments PART and PARTS, it takes that share of many more lengths, sides and dtypes.
let is_thorough = !ARGS.is_empty();
let [part, parts] = if is_thorough { ARGS.map(|word| parse_int(word)) } else { [0, 1] };
let own_share = |cases| cases.filter(|each, at| at % parts == part);
set_random_seed(0);

fn data(shape, dtype) {
    let part = || randn(shape, #{dtype: "float64"});
    let values = if dtype.contains("complex") { complex(part.call(), part.call()) } else { part.call() };
    variable(values.cast(dtype))
}

fn check(name, inputs, formula) {
    let is_wide = inputs[0].dtype in ["float64", "complex128"];
    let widened = inputs.map(|x| x.cast(if x.dtype.contains("complex") { "complex128" } else { "float64" }));
    let host = session(#{evaluators: "native"});
    let expected = host.run(formula.call(widened));
    let result = run(formula.call(inputs));
    let error = host.run(norm(abs(result - expected)) / norm(abs(expected)));
    if !(error < if is_wide { 1e-13 } else { 1e-6 }) { throw `${name} of ${inputs[0].shape} ${inputs[0].dtype}: ${error}`; }
}

// One stage, uneven stages, a prime butterfly, and Bluestein's algorithm in two passes.
let lengths = [1, 1001, 62, 2053];
if is_thorough {
    for length in 2..70 { lengths.push(length); }
    lengths += [96, 100, 128, 243, 256, 509, 512, 961, 1000, 1024, 2048, 4095, 4096, 8192, 10000, 16384, 44100, 65536,
        65537, 1000003, 1 << 20, 9 << 20];
}
for length in own_share.call(lengths) {
    let lines = if length > 20000 { 2 } else { 11 };
    check("fft", [data([lines, length], "complex64")], |x| fft(x[0]));
    if !is_thorough && length != 1001 { continue; }
    check("rfft", [data([lines, length], "float32")], |x| rfft(x[0]));
    check("irfft", [data([floor_div(length, 2) + 1, lines], "complex128")], |x| irfft(x[0], #{n: length, axis: 0}));
}

let dtypes = if is_thorough { ["float32", "float64", "complex64", "complex128"] } else { ["complex128"] };
for dtype in dtypes {
    for side in if is_thorough { own_share.call([1, 2, 3, 4, 7, 16, 17, 32, 33]) } else { [7] } {
        // The large elements lie off the diagonal, so rows must be swapped.
        let a = variable(data([70, side, side], dtype) / side + 3 * roll(eye(side), 1, 0));
        let b = data([70, side, 41], dtype);
        let positive = variable(a @ conj(a).mT);
        check("solve", [a, b], |x| solve(x[0], x[1]));
        check("det", [a], |x| det(x[0]));
        check("slogdet", [a], |x| slogdet(x[0])[0] + slogdet(x[0])[1]);
        check("cholesky", [positive], |x| cholesky(x[0]));
        check("lower", [positive, b], |x| solve_triangular(x[0], x[1], #{upper: false}));
        if !is_thorough { continue; }
        check("upper", [positive, b], |x| solve_triangular(x[0], x[1], #{upper: true}));
        check("one side", [a, b], |x| solve(x[0], x[1][..., :1]));
    }
}

let singular = variable([[[1.0, 2.0], [2.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]], [[nan, 1.0], [1.0, 1.0]]]);
assert_close(det(singular), [0, 0, nan]);
assert_close(slogdet(singular)[1], [-inf, -inf, nan]);
print("device science: ok");
