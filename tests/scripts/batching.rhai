// Compares `vmap` of many functions, and of their gradients, with a stack of each example's own results.
// Arguments: a seed, and how many of the ways to map each function are tried.

const EXAMPLES = 3;

// Indices below `n` that follow from the data, and so differ from example to example.
fn indices(t, n) { cast(abs(t) * 1000, "int32") % n }
fn positive_definite(a) { a @ a.mT + eye(a.shape[-1]) }
fn wide(t) { cast(t, "float64") }

// A case is the shapes of one example's two arguments, and a function of them.
fn cases() {
    let on = |a, b, functions| functions.map(|f| [a, b, f]);
    on.call([2, 3], [3], [
        |a, b| [-a, abs(a), exp(a), log(abs(a)), tanh(a), erf(b), floor(a), relu(a), gelu(a), softplus(a), lgamma(abs(b) + 1)],
        |a, b| [a + b, b - a, a * b, a / (abs(b) + 1), pow(abs(a), b), atan2(a, b), maximum(a, b), a % 0.3, hypot(a, b)],
        |a, b| [a < b, where(a > 0, a, b), where(b > 0, 1.0, a), clip(a, -1, abs(b)), isclose(a, b), signbit(a), nextafter(a, b)],
        |a, b| [cast(a, "float16") * 0.5, bitcast(a, "int32") >> 3, indices(a, 9) ^ indices(b, 5), check_numerics(a * b)],
        |a, b| [identity(a), stop_gradient(a) * b, zeros_like(a), shape_of(a), a.to_device("ts:native:cpu") * b, b[0] * 0 + 1],
        |a, b| [sum(a), sum(a, 0), mean(a * b, -1), prod(a), prod(a + b, 1), max(a), reduce_min(a, 0), any(a > b), argmax(a), argmin(a, 0)],
        |a, b| [variance(a), std(a * b, 1), norm(a), norm(a, 1), l2_normalize(a, -1), logsumexp(a, 0), clip_by_norm(a, abs(b[0]))],
        |a, b| [softmax(a * b), log_softmax(a, 0), layer_norm(a, b, b), rms_norm(a, b), batch_norm(a, b, b * b + 1, b, b)],
        |a, b| [sparse_softmax_cross_entropy(a, indices(b[:2], 3)), softmax_cross_entropy(a, softmax(a * b)), one_hot(indices(b, 4), 4)],
        |a, b| [cumsum(a, 0), cumprod(a * b, -1), sort(a, 1), argsort(a, 0), median(a, 1), quantile(b, 0.3), diff(a)] + top_k(a + b, 2),
        |a, b| [reshape(a, [-1]), a.T, expand_dims(a, 1), squeeze(a[None, :1]), squeeze(a[:1], 0), broadcast_to(b, [4, 1, 3]), tile(a, [2, 2])],
        |a, b| [concat([a, b[None]], 0), stack([a[0], b], -1), flip(a, 1), roll(a, 1, 1), repeat(b, 2), tril(a), diag(b), diagonal(a)] + unstack(a),
        |a, b| [pad(a, [[1, 0], [0, 2]]), pad(a, [[0, 1], [2, 2]], #{mode: "reflect"}), a[::-1, 1:], update_slice(a, b[None, :2], [1, 1])],
        |a, b| [a @ b, b @ a.T, a @ a.T, dot(b, b), outer(b, a), kron(a, b), cross(a, b), einsum("ij,j,ik->k", [a, b, a]), tensordot(a, b, 1)],
        |a, b| [cond(b[0] > 0, || a * 2, || a + b), cond(constant(1) > 0, || a, || a * b), cond(a[:1, 0] > 0, b, 1 - b)],
        |a, b| cond(b[0] > 0, || cond(b[1] > a[0, 0], || [sqrt(b[0]) * a, b], || [a, -b]), || [log(-b[0]) + a, b * b]),
        |a, b| [elu(a), sinc(a), erfinv(tanh(b) / 2), logaddexp(a, b), nanmean(a), nanmax(a, 0), corrcoef(a), trace(a), matrix_norm(a)],
        |a, b| [histogram(a, sort(b))[0], invert_permutation(argsort(b)), count_nonzero(a > b)] + meshgrid(b, a[0]),
        |a, b| { a[a > b] = 0.5; a[0] += b; a },
        |a, b| [interp(a, sort(b), b), searchsorted(sort(b), a), polyval(b, a), convolve(a[0], b), trapezoid(a), cov(a), isin(a > 0, b > 0)],
        |a, b| custom_gradient(a * b, [a, b], |g| [g * cos(b), sum(g * a * a, 0)]),
        |a, b| scan(|carry, row| [tanh(carry * row), carry + row], b, a) + [recompute(|| sin(a * b))],
        |a, b| while_loop(|s| s[1] < 2, |s| [sin(s[0]) * a, s[1] + 1], [a, abs(b[0])]),
        |a, b| vmap(|row, c| sum(row * b) * c, [a, b[:2]]),
        |a, b| [jacobian(tanh(a @ b), b), jacobian(tanh(a * b), b), hessian(sum(exp(a @ b / 4)), b)],
    ])
    // Indices and offsets of each example's own.
    + on.call([5, 4, 2], [2, 3], [
        |a, b| [gather(a, indices(b, 5)), gather(a, indices(b, 4) - 4, 1), gather(a, indices(b[0, 0], 2), -1), a[[3, 0]]],
        |a, b| [take_along_axis(a, indices(b, 4).reshape([1, 3, 2]), 1), a[indices(b, 5), :, indices(b, 2)], embedding_lookup(a[0], indices(b, 4))],
        |a, b| [scatter_add(a, indices(b[0], 5), b[1, :2]), scatter_add(a, [1, 1], b[:, :1, None]), scatter_add(a[:, 0, 0], indices(b, 5), b)],
        |a, b| { let i = indices(b[0, 0], 3); [a[i], a[1:, i - 4], a[i, i, 1], slice(a, [i, 1, 0], [3, 2, 2])] },
        |a, b| { let i = indices(b[0, 0], 3); [update_slice(a, b.T[:, :, None], [i, 2 - i, 1]), update_slice(a, a[:2], [i, 0, 0])] },
        |a, b| { a[indices(b[0, 0], 5), 1:] = b.T; a[:, indices(b[0, 1], 4)] *= 2; a[[0, 2], 0] = b[:, 1:]; a },
    ])
    + on.call([2, 1, 2, 3], [4, 3, 20], [|a, b| [a @ b, a[0, 0] @ b[0], a[0, 0] @ b, a @ b[0], b.mT @ a[0, 0].T]])
    + on.call([2, 5, 4, 4], [3, 2, 2, 6], [
        |a, b| conv2d(a, b, #{strides: [2, 1], padding: "SAME", groups: 2}),
        |a, b| gradients(square(conv2d(a[..., :2], b, #{dilations: [1, 2]})) / 16, [a, b]),
        |a, b| [conv1d(a[0, ..., :2], b[0]), depthwise_conv2d(a[..., :2], b), conv2d_transpose(a, b[..., :4], (), 2, "SAME")],
        |a, b| [group_norm(a, 2, b[0, 0, 0, :4]), crop_and_resize(a, sigmoid(b[0, 0, :, :4]), indices(b[1, 0, 0, :2], 2), [2, 3])],
        |a, b| [max_pool(a, 3, #{strides: 2}), avg_pool(a * b[0, 0, 0, 0], 2, #{padding: "SAME"}), resize(a, [3, 7])],
    ])
    + on.call([4, 3, 16], [2, 16, 16], [
        |a, b| attention(a, b, b / 2, #{causal: true}),
        |a, b| [attention(a[0], b[0], b[1]), attention(a[0], b[0], b), attention(b[0], b[1], b[1], #{mask: a[0, 0] > -1})],
        |a, b| attention(b, b, b, #{bias: a[0, 0], length: indices(a[0, 0, 0], 16) + 1}),
        |a, b| [softmax(a @ b[0].T / 4) @ b[1], softmax(b[0] @ b[1].T / 4) @ tile(a[0, :1], [16, 1])],
        |a, b| gradients(square(attention(a[:2], b, b)), [a, b]),
        |a, b| rope(a, indices(b[0, 0, :3], 50)),
    ])
    + on.call([2, 3, 3], [3, 2], [
        |a, b| { let m = positive_definite(a); [solve(m, b), inv(m), det(a), slogdet(m)[1], cholesky_solve(cholesky(m), b), expm(a / 2)] },
        |a, b| [solve_triangular(positive_definite(a[0]), b[:, 0]), pinv(wide(b)), lstsq(wide(b), wide(a[0])), matrix_power(a, 3)],
        |a, b| { let [w, v] = eigh(positive_definite(wide(a))); [w, v * v, svd(wide(b))[1], sum(abs(eigvals(wide(a))), -1)] + qr(wide(b)) },
    ])
    + on.call([3, 8], [8], [
        |a, b| { let z = complex(a, b); [z * z, abs(exp(z)), angle(z), z @ conj(z).T, sum(z, 0), z[1:], cond(b[0] > 0, z, conj(z))] },
        |a, b| [fft(complex(a, b)), ifft(a, #{axis: 0}), rfft(a * b), irfft(complex(a, b)), fft2(a), fftshift(a), stft(a[0] * b, 4)],
    ])
    + on.call([2, 32], [3], [
        |a, b| { let packed = quantize(sin(arange(128).reshape([4, 32])), "q8_0"); [a @ packed.T, packed[indices(b, 4)], packed @ a[0]] },
    ])
    + on.call([300], [], [|a, b| [argmax(a), top_k(a * b, 9)[0], sum(b), norm(b), cumsum(a)[-1] * b]])
}

fn listed(results) { if type_of(results) == "array" { results } else { [results] } }

// The results that have gradients, as one real vector.
fn flattened(results) {
    let parts = [zeros([1])];
    for y in results {
        if y.dtype.contains("complex") { y = real(y) + 2 * imag(y); }
        if y.dtype.contains("float") { parts.push(cast(flatten(y), "float32")); }
    }
    concat(parts)
}

// A scalar that depends unevenly on each result.
fn loss(results) { sum(sin(flattened(results) + 1)) }

// Each of several lists of results, as a list of stacks.
fn stacks(lists) { let first = lists[0]; first.map(|result, position| stack(lists.map(|list| list[position]))) }

fn map_by_loop(f, args, axes) {
    let results = [];
    for example in 0..global::EXAMPLES {
        let own = args.map(|arg, position| if axes[position] == () { arg } else { unstack(arg, axes[position])[example] });
        results.push(f.call(own[0], own[1]));
    }
    stacks(results)
}

fn draw(shape, axis) {
    if axis == 0 { shape.insert(0, global::EXAMPLES); } else if axis != () { shape.push(global::EXAMPLES); }
    randn(shape)
}

fn compare(got, want) {
    assert(got.len() == want.len());
    for (result, position) in got {
        let expected = want[position];
        assert(result.dtype == expected.dtype && result.shape == expected.shape, `result ${position}'s type`);
        assert_close(result, expected, #{rtol: 2e-3, atol: 2e-3});
    }
}

// `run`, with tensors for scalars too.
fn values(tensors, feed) { run(tensors.map(|t| t[None]), feed).map(|t| t[0]) }

// Compares a Jacobian in forward mode, along two directions, with a gradient.
fn check_forward_mode(shapes, f) {
    let steps = zeros([2]);
    let moved = shapes.map(|shape| randn(shape) + randn(shape + [2]) @ steps);
    let y = flattened(f.call(moved[0], moved[1]) + moved);
    let weights = randn(y.shape);
    compare([weights @ jacobian(y, steps)], gradients(y, [steps], #{grad_ys: weights}));
}

fn check(shapes, body, way) {
    let f = |a, b| listed(body.call(a, b));
    if way == 7 { return check_forward_mode(shapes, f); }
    let axes = [[0, 0], [0, ()], [(), -1]][way % 3];
    let args = shapes.map(|shape, position| draw(shape, axes[position]));
    // The results, and each example's own gradients.
    let with_gradients = |a, b| { let results = f.call(a, b); results + gradients(loss(results) + sum(a) * sum(b), [a, b]) };
    let want = map_by_loop(with_gradients, args, axes);
    let count = want.len() - 2;
    let outer_gradients = |results, xs| gradients(loss(results.extract(0, count)) + sum(xs[0]) * sum(xs[1]), xs);

    if way < 3 {
        let got = vmap(with_gradients, args, #{axes: axes});
        got += outer_gradients.call(got, args);
        compare(values(got, []), values(want + outer_gradients.call(want, args), []));
    } else if way < 6 {
        // The number of examples is known only to the run, which is also given none.
        let inputs = args.map(|arg, position| {
            let shape = arg.shape;
            if axes[position] != () { shape[axes[position]] = -1; }
            placeholder("float32", shape)
        });
        let got = vmap(with_gradients, inputs, #{axes: axes});
        compare(values(got, [[inputs[0], args[0]], [inputs[1], args[1]]]), values(want, []));
        let none = args.map(|arg, position| switch axes[position] { 0 => arg[:0], -1 => arg[..., :0], _ => arg });
        let empty = values(want, []).map(|result| result[:0]);
        compare(values(got, [[inputs[0], none[0]], [inputs[1], none[1]]]), empty);
        compare(values(vmap(with_gradients, none, #{axes: axes}), []), empty);
    } else {
        // Every pair, with one argument captured from the outer closure.
        let got = vmap(|a| vmap(|b| with_gradients.call(a, b), [args[1]]), [args[0]]);
        compare(values(got.map(|pairs| pairs[arange(global::EXAMPLES), arange(global::EXAMPLES)]), []), values(want, []));
    }
}

const WAYS = 8;
let seed = parse_int(ARGS[0]);
let tries = parse_int(ARGS[1]);
let failures = [];
let all = cases();
for (entry, number) in all {
    for attempt in 0..tries {
        let way = (seed + number + 3 * attempt) % WAYS;
        set_random_seed(seed + number * WAYS + way);
        try {
            check(entry.extract(0, 2), entry[2], way);
        } catch (error) {
            failures.push(`case ${number}, way ${way}: ${if type_of(error) == "map" { error.message } else { error }}`);
        }
    }
}
if !failures.is_empty() { throw failures.reduce(|text, line| text + "\n" + line, "vmap differs:"); }
print(`${all.len()} functions agree`);
