// The cases of `--check-device`. Each tensor in the final array is computed on the device and on the host.

fn data(shape, dtype) { variable(randn(shape), dtype) }
fn data(shape) { data(shape, "float32") }
fn integers(shape, limit, dtype) { variable(random_uniform(shape, #{max: limit, dtype: dtype})) }

set_random_seed(0);
let cases = [];

// Elementwise ops, on ordinary and special values. Reading one shared value fuses them into few kernels.
let specials = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, -2.5, 1e-20, 30.0, -30.0, 200.0, inf, -inf, nan];
for dtype in ["float32", "float64"] {
    let a = variable(concat([randn([287]) * 2, specials]), dtype) * 1.0;
    let b = variable(concat([randn([287]) * 2, flip(specials)]), dtype);
    cases += [negate(a), abs(a), sign(a), square(a), sqrt(a), rsqrt(a), reciprocal(a), exp(a), expm1(a),
        log(a), log1p(a), log2(a), log10(a), sin(a), cos(a), tan(a), asin(a), acos(a), atan(a), sinh(a),
        cosh(a), tanh(a), erf(a), erfc(a), floor(a), ceil(a), round(a), is_nan(a), is_inf(a), is_finite(a),
        relu(a), relu6(a), leaky_relu(a), sigmoid(a), softplus(a), elu(a), silu(a), gelu(a), add(a, b), sub(a, b),
        mul(a, b), div(a, b), floor_div(a, b), mod(a, b), pow(a, b), atan2(a, b), maximum(a, b),
        minimum(a, b), squared_difference(a, b), equal(a, b), not_equal(a, b), less(a, b), less_equal(a, b),
        greater(a, b), greater_equal(a, b), add_n([a, b, a]), clip(a, -1, b), where(a > 0, a, b),
        cast(a, "int32"), cast(a, "float16"), cast(a, "bfloat16"), cast(a, "bool")];
}

// Every other dtype, over its whole range.
let integer_dtypes = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"];
for dtype in integer_dtypes + ["float16", "bfloat16"] {
    let wide = if dtype.contains("float") {
        randn([260]) * 8
    } else {
        random_uniform([260], #{max: 1 << 62, dtype: "int64"}) * 4 + 1
    };
    let a = variable(wide.cast(dtype)) * 1;
    let b = variable((arange(260) % 9 - 4).cast(dtype));
    cases += [add(a, b), sub(a, b), mul(a, a), floor_div(a, b), mod(a, b), pow(b, abs(b) + a * 0), negate(a),
        abs(a), sign(a), maximum(a, b), less(a, b), cast(a, "float32"), reduce_max(a), sum(a)];
    if !dtype.contains("float") {
        cases += [bitwise_left_shift(a, b * 5), bitwise_right_shift(a, b * 5), bitcast(a, "float16")];
    }
}
let p = data([33]) > 0;
let q = data([33]) > 0;
cases += [logical_not(p), logical_and(p, q), logical_or(p, q), logical_xor(p, q), any(p), all(p)];

// Reductions: short rows, shared rows, vectors, columns, and rows long enough to be split.
for shape in [[37, 5], [5, 301], [3, 1024], [700, 101], [70001, 1]] {
    let m = data(shape) / 4;
    cases += [sum(m, 0), sum(m, 1), argmax(m, 0), softmax(m)];
}
let x = data([6, 7, 20]);
let classes = integers([6, 7], 20, "int32");
let differentiated = [mean(x, [0, 2]), prod(x, 1), variance(x, -1), std(x, 0), logsumexp(x, 1),
    reduce_max(x, 2), reduce_min(x, 0), norm(x, 1), l2_normalize(x, -1), cumsum(x, 1), cumprod(x, 2),
    sort(x, 1), log_softmax(x, 1), layer_norm(x, x[0, 0], x[1, 1]), sparse_softmax_cross_entropy(x, classes),
    sigmoid_cross_entropy(x, sigmoid(x)), softmax_cross_entropy(x, softmax(x * 2)), gather(x, classes, 2),
    take_along_axis(x, classes[:, :, None], 2), pad(x, [[1, 0], [0, 2], [3, 1]]), x[::-2, 1:5, None, -1]];
cases += [rms_norm(data([2, 5, 8])), rope(data([2, 5, 8]), arange(5)), sample(data([3, 300]), #{top_p: 0.9, seed: 1})];
cases += [max(x), min(x), argmin(x, 1), argsort(data([2, 777])), cumsum(data([3, 2500]) / 8, 1)];
// Large enough for a radix sort, for selection, and for atomics.
cases += [argsort(data([270000])), top_k(data([2, 777]), 9)[1], scatter_add(data([3000]), integers([9000], 3000, "int32"), data([9000]))];
cases += top_k(x, 3) + [x.T, x.mT, bitcast(x, "int32"), x[classes[0] % 6, :, classes[1]]];

// Matmul: each tiling, odd sizes, transposes, batches, vectors, a split inner dimension and an epilogue.
for size in [[5, 7, 3], [20, 100, 9], [450, 33, 401], [800, 20, 772], [1540, 16, 1536], [6, 4608, 5]] {
    cases.push(matmul(data([size[0], size[1]]), data([size[1], size[2]]) / 8));
}
// Large enough for tensor cores, in each dtype and order that they take.
for dtype in ["float32", "float64", "float16", "bfloat16"] {
    let a = variable(randn([520, 264]) / 8, dtype);
    cases += [matmul(a, a, #{transpose_b: true}), matmul(a, a, #{transpose_a: true})];
}
let w = data([20, 12]);
cases += [matmul(x, x, #{transpose_b: true}), matmul(w, w, #{transpose_a: true}), matmul(x, w[:, 0]),
    matmul(data([9, 5], "float64"), data([5, 6], "float64")), matmul(classes, classes, #{transpose_b: true}),
    bias_add(x @ w, w[0]), einsum("abc,abd->dc", [x, x[..., :3]])];

// Attention: tiles with ragged edges, in portable and tensor-core forms, and one query over a long cache.
for dtype in ["float32", "bfloat16"] {
    let inputs = [data([2, 150, 32], dtype), data([1, 150, 32], dtype), variable(randn([1, 150, 32]) / 8, dtype)];
    let y = attention(inputs[0], inputs[1], inputs[2], #{causal: true});
    cases += [y] + gradients(y, inputs);
}
cases.push(attention(data([2, 1, 16]), data([2, 1500, 16]), data([2, 1500, 16]), #{length: 1200}));

let images = data([2, 7, 6, 4]);
let filter = data([3, 2, 2, 6]);
let convolved = conv2d(images, filter, #{strides: [2, 1], padding: "SAME", groups: 2});
cases += [convolved] + gradients(convolved, [images, filter]);
let resampled = [max_pool(images, 3, #{strides: 2}), avg_pool(images, 2, #{padding: "SAME"}),
    resize(images, [5, 9]), crop_and_resize(images, data([3, 4]) / 4 + 0.5, [1, 0, 1], [2, 3]), group_norm(images, 2)];
cases += [conv1d(images[0], filter[0], #{groups: 2}), depthwise_conv2d(images[..., :2], filter),
    conv2d_transpose(convolved, filter, #{strides: 2}), resize(images, [2, 6], #{method: "bicubic", antialias: true}),
    batch_norm(images, (), (), #{training: true})];
for y in resampled { cases += [y] + gradients(y, [images]); }
for y in differentiated { cases += [y] + gradients(y, [x]); }

// Views, slicing and joining, constructors and state.
let order = variable(permutation(20));
cases += [reshape(x.transpose(), [-1, 3]), transpose(x, [2, 0, 1]), expand_dims(x, 1), squeeze(x[2:3]),
    flatten(x[:, 1:]), broadcast_to(w, [2, 20, 12]), tile(w, [2, 3]), flip(x, 1), concat([w, w * 2], 1),
    stack([w, w * 2], 2), slice(w, [3, 1], [4, 5]), update_slice(w, ones([2, 3]), [1, 4]), tril(w),
    triu(w, 2), scatter_add(w, classes[0], w[:7]), one_hot(classes, 20), embedding_lookup(w, classes),
    invert_permutation(order), dynamic_stitch([order], [w]), batch_norm(w, w[0], w[1] ** 2 + 1, w[2], w[3]),
    shape_of(w), zeros([3]), ones([3]), zeros_like(w), ones_like(w), fill([3], 2.5), eye(3), arange(2, 30, 3),
    linspace(0, 1, 5), constant([1, 2]), identity(w), stop_gradient(w), check_numerics(w), assert_equal(w, w),
    cond(w[0, 0] > 0, w + 1, w - 1), group([w * 3]), assign(data([20, 12]), w), assign_add(data([20, 12]), w),
    assign_sub(data([20, 12]), w), exponential_decay(0.1, order[0], 5, 0.9), random_uniform([301]),
    cosine_decay(0.1, order, 15, #{warmup: 4}), random_normal([301]), truncated_normal([301]), glorot_uniform([9, 7]), dropout(w, 0.3)];
cases += [roll(w, [3, -1], [0, 1]), repeat(w, 2, 1), diag(w, 1), diag(w[0], -2), diff(w), swapaxes(x, 0, 1),
    vstack([w, w[0]]), hstack([w, w]), column_stack([w, w[:, 0]]), argwhere(w > 0), count_nonzero(classes),
    asarray([w, w]), full_like(w, 3)] + meshgrid(w[0], order) + nonzero(classes);
cases += [positive(w), moveaxis(x, 0, -1), matrix_transpose(x), take(w, order), diagonal(w, 1), trace(x),
    logspace(0, 2, 5), fftfreq(5), rfftfreq(5), hann_window(5), fftshift(w), ifftshift(w[0]), shuffle(w),
    choice(w, 3), multinomial(w, 3), bitwise_and(order, 6), bitwise_or(order, 6), bitwise_xor(order, 6),
    bitwise_invert(order)] + broadcast_arrays(w, w[0]) + shape_n([w]);

// Quantised matrices: gathered, and multiplied by one vector, by a few and by many.
for block_type in ["q8_0", "q4_0"] {
    let packed = quantize(randn([301, 288]), block_type);
    cases += [packed, packed[classes]] + [1, 3, 20].map(|rows| (data([rows, 288]) / 16) @ packed.T);
}

// Special functions and complex arithmetic, which are composed from the ops above.
let u = variable(rand([40]) * 1.8 - 0.9) * 1.0;
let z = complex(u, u * u - 0.3);
cases += [asinh(u), acosh(u + 2), atanh(u), sec(u), sinc(u), lgamma(u + 3.9), digamma(u + 3), erfinv(u),
    hypot(u, 2), logaddexp(u, 1), trunc(u * 3), signbit(u), copysign(2, u), nextafter(u, 0), nan_to_num(u / 0),
    isclose(u, u * u), allclose(u, u), z, real(z * z), imag(exp(z)), conj(z), angle(z)];

// Fourier transforms in one pass and in two, along rows and columns, and at a prime length.
let waves = complex(data([6, 240]), data([6, 240])) / 16;
let ortho = #{norm: "ortho"};
cases += [fft(waves), ifft(waves), fft(data([20000]), ortho), fft(waves[:, :37]), rfft(waves.real), irfft(waves[:, :121]),
    hfft(waves[:, :121]), ihfft(waves.real), fft2(waves), ifft2(waves), rfft2(waves.real), irfft2(waves[:, :121]),
    fftn(waves), ifftn(waves), rfftn(waves.real), irfftn(waves[:, :121]), stft(waves[0].real, 16)];

// Batches of small matrices.
let squares = data([9, 5, 5]) + 4 * eye(5);
let factor = cholesky(squares @ squares.mT);
cases += [solve(squares, squares[0]), inv(complex(squares, squares.mT)), det(squares), slogdet(squares)[1], factor,
    solve_triangular(squares, squares[0]), cholesky_solve(factor, squares[0])];

// A loop, whose rounds write their products straight into a stack, and its gradient.
let recurrent = data([12, 12]) / 4;
let states = scan(|h, row| { let next = tanh(h @ recurrent + row); [next, next] }, w, data([3, 20, 12]))[1];
cases += [states, gradients(states, [recurrent])[0]];

// Products, statistics and curves.
let rising = arange(12) / 6.0 - 1;
cases += [dot(w, w[0]), vecdot(w, w), tensordot(x, w, 1), outer(u, u), cross(w[:, :3], w[:, 3:6]), kron(u, rising),
    matrix_power(w[:12] / 4, 2), matrix_norm(w), clip_by_norm(w, 1), median(w, 0), quantile(w, 0.3, 0), nansum(w),
    nanmean(w), nanmax(w), nanmin(w), cov(w), corrcoef(w), bincount(order), histogram(u, rising)[0],
    searchsorted(rising, u), isin(order, [3, 5]), interp(u, rising, w[0]), convolve(u, w[0]), trapezoid(w),
    polyval([2, 0, 1], u)];
cases += [transpose(data([300, 230])), variance(data([70001]))] + unstack(w[:2]) + split(w, [5, 7], 1);
cases
