"""The groups that check values and gradients, op by op."""

from math import inf, nan


def elementwise(g):
    g.draw("a", [7])
    g.draw("p", [7], 0.2, 3)
    g.draw("u", [7], -0.9, 0.9)
    g.draw("m", [2, 1, 3])
    g.draw("n", [2, 1], 0.3, 2)
    g.draw("d", [5], 0.1, 0.9, "float64")
    g.input("s", 1.25)
    g.input("k", [-1.5, -1, 0, 0.5, 1, 2.5, 6])
    g.input("j", [-1.5, 1, 0, -2, 1, 3, 0])
    g.input("odd", [nan, inf, -inf, 0, 1, -2, nan])
    g.first("""
        negate(a); abs(k); square(a); reciprocal(a); expm1(a); log1p(p); log2(p); log10(p); cos(a)
        acos(u); atan(a); sinh(a); cosh(a); erfc(a)
        sign(k) + floor(k) * 3 + ceil(k) * 17 + round(k) * 101
        add(m, n); sub(s, a); mul(m, n); mod(m, n); squared_difference(a, p); a ** 3; 2 ** a
        k ** 0 + abs(k) ** 2.5; maximum(k, j); minimum(k, j); clip(k, -1, 1); clip(a, u, p + 1)
        where(m > 0, m, n); add_n([a, p, a]); a * stop_gradient(a) + identity(a)
        exp(d) * sin(d) + log(d) * erf(d) - tanh(d) / sqrt(d) + d ** d + atan2(d, 1 - d)
    """)
    g.second("""
        sqrt(p); tanh(a); erf(a); div(a, p); pow(p, a); exp(a); log(p); sin(a); asin(u); atan2(a, u); rsqrt(p)
        tan(u); k ** 2; m / n
    """)
    g.values("""
        floor_div(a, u); expm1(a * 1e-10) * 1e10; log1p(p * 1e-10) * 1e10; atan2(k, j); pow(k, j); k / j
        is_nan(odd); is_inf(odd); is_finite(odd); maximum(odd, k); min(k, odd); clip(odd, -1, 1); tanh(odd)
        log(odd); sqrt(odd); exp(odd); equal(odd, odd); not_equal(odd, j); less(k, j); less_equal(odd, j)
        logical_and(greater(k, 0), greater_equal(k, j)); logical_or(k < 0, logical_not(j != 0))
        logical_xor(k >= 0, j <= 0)
    """)
    g.case("clip(k, (), 0.5)", oracle="clip(k, None, 0.5)")


def reductions(g):
    g.draw("a", [2, 3, 5])
    g.draw("b", [3, 5])
    g.draw("d", [2, 3], dtype="float64")
    g.input("ties", [[1, 3, 3, -2], [0.5, -2, 3, -2], [1, 1, 1, 1]])
    g.input("z", [[2, 0, 3, -1.5], [0, 0.5, 0, 4], [1.5, -2, 0.5, 3]])
    g.input("odd", [[1, nan, 3, nan], [-inf, -inf, -inf, -inf], [2, inf, -inf, inf], [0, -inf, 5, 1]])
    g.view("v", 'a["::-1, 1, ::-2"]')
    g.view("long", "tile(flatten(a), [211])")
    g.first("""
        sum(a, [0, -1]); mean(a, #{axis: 1, keepdims: true}); sum(v); prod(z, 0); variance(b, 0)
        reduce_max(ties, 1); min(ties); cumsum(transpose(b), 0); cumprod(z, 1); sort(ties); top_k(b, 2)[0]
        std(d, #{axis: -1, ddof: 1})
    """)
    g.second("prod(z, 1); logsumexp(v, 1); cumprod(d, 1); cumprod(z, 0); std(b, 1)")
    # Longer than a work group.
    g.view("ranks", 'argsort(long[":700"])')
    g.view("sums", "cumsum(round(long * 8))")
    g.values('ranks["::41"]; sums["::333"]')
    g.values("""
        mean(long); argmax(long); variance(b + 100); any(b > 1, 0); all(a > -1.5, #{axis: [0, 2]})
        argmax(ties, 1); argmin(ties, #{axis: 0, keepdims: true}); cumsum(v); argsort(ties)
        argsort(ties, 0, #{descending: true}); top_k(ties, 3); logsumexp(b * 500, 0)
        max(odd, #{axis: 1}); reduce_min(odd, 1); argmax(odd, 1); argmin(odd, 1); sort(odd)
        sort(odd, #{descending: true}); logsumexp(odd, 1); sum(odd, 1)
    """)


def linear(g):
    g.draw("a", [2, 3])
    g.draw("b", [3, 5])
    g.draw("c", [2, 1, 2, 3])
    g.draw("e", [3, 3, 2])
    g.draw("v", [3])
    g.draw("q", [3, 3])
    g.draw("d", [2, 3], dtype="float64")
    g.input("i", [[1, -2, 3], [40000, 5, -6]], "int32")
    g.input("z", [[0, 0, 0], [3, -3, 0]])
    g.view("r", 'b["::-1, ::2"]')
    g.first("""
        a @ b; c @ e; a @ v; v @ e; einsum("ii->i", [q]); einsum("i,ij,j", [v, q, v])
        tril(b, 1); triu(e, -1); norm(z, 1); norm(a, #{ord: 1}); norm(z, #{axis: 1, ord: inf})
        l2_normalize(a, 1); matmul(b, a, #{transpose_a: true, transpose_b: true}); a @ r
        einsum("...ij,kj->...ki", [c, a])
    """)
    g.second("v @ v; norm(v); q @ q")
    # Larger than a tile and no multiple of one. The eighths keep every sum exact.
    g.input("eighths", g.random.randint(-16, 17, 41) / 8)
    g.view("repeated", "tile(eighths, [230])")
    g.view("left", 'reshape(repeated[":9170"], [131, 70])')
    g.view("right", 'reshape(repeated["5:4695"], [70, 67])')
    g.view("product", "left @ right")
    g.values('product["::26, ::11"]; sum(product)')
    g.values("""
        matmul(d, d, #{transpose_b: true}); i @ transpose(i); einsum("iij->j", [e]); einsum("ji", [a])
        einsum("i,jk->kij", [v, a]); einsum("ij,jk,kl->li", [a, q, b]); l2_normalize(a)
        norm(b, #{axis: 0, ord: 3, keepdims: true})
    """)


def shapes(g):
    g.draw("a", [2, 3, 2])
    g.draw("b", [2, 3])
    g.draw("c", [2, 1])
    g.input("i", [2, -3, 2], "int32")
    g.input("rows", [[2, 0, 2, 1], [1, -1, 0, 0]], "int64")
    g.input("order", [2, 0, 3, 1], "int64")
    g.input("at", 1, "int32")
    g.view("t", "transpose(b)")
    g.first("""
        reshape(t, [2, -1]); transpose(a, [1, 2, 0]); squeeze(expand_dims(c, -3), 2); flatten(a, 1)
        broadcast_to(c, [2, 2, 3]); tile(c, [2, 3]); flip(a, [0, -1]); pad(t, [[1, 0], [0, 2]], #{value: 7})
        pad(c, [[3, 4], [0, 1]], #{mode: "symmetric"}); pad(b, [[0, 1], [4, 1]], #{mode: "wrap"})
        pad(b, [[1, 0], [2, 1]], #{mode: "reflect"}); pad(c, [[0, 2], [1, 1]], #{mode: "edge"})
        concat([b, c, b], -1); stack([b, flip(b)], 1); unstack(a, 1)[2]; split(a, [1, 2], 1)[1]
        slice(a, [0, at, 1], [-1, 2, 1]); update_slice(b, c, [0, at]); gather(a, i, 1)
        take_along_axis(b, rows, 1); scatter_add(b, i, b * 2, #{axis: 1})
        dynamic_partition(t, [1, 0, 1], 2)[1]; dynamic_stitch([[0, 3, 1], [2, 0, 4]], [t, t * 2])
    """)
    g.second("gather(t, i) ** 2")
    g.values("""
        shape_of(a); squeeze(c); split(a, 2, -1); gather(t, rows); one_hot(order, 5)
        one_hot(at, 3, #{dtype: "int8"}); setdiff1d(order, [0, 7]); invert_permutation(order)
    """)


def indexing(g):
    g.draw("a", [3, 2, 4])
    g.draw("b", [4, 3])
    g.draw("v", [3])
    g.input("i", [[3, -4], [1, 3]], "int64")
    g.input("mask", [True, False, True, True], "boolean")
    g.view("r", 'b["::-1, ::-1"]')
    g.first("""
        b[-1]; b[[0, 2, 0]]; b[i]; b[mask]; b[b > 0]; a["1:, ::-1, -1"]; a["..., None, 3:0:-2"]; r["1::2, :2"]
    """)
    g.case("b[1..3]", 1, "b[1:3]")
    g.values("""
        a["-1, 0, 2"]; a["None, -99:99, 1"]; a["2:1"]; b["99::-3, ..."]; b[":-99:-1, -2:"]; b["-99::-1"]
    """)
    for key, value in [('"::-2"', "v"), ('"1:, -1"', "v"), ("-2", "v"), ("[3, 0]", "v"), ("b > 0", "0.5")]:
        python = "(b > 0).numpy()" if key == "b > 0" else "np.s_[" + key.strip('"') + "]"
        g.case(f"{{ let t = b; t[{key}] = {value}; t }}", 1, f"put(b, {python}, {value})")
    g.case('{ let t = r; t[":2, 1:"] += 3; t }', 0, "put(r, np.s_[:2, 1:], r[:2, 1:] + 3)")


def networks(g):
    g.draw("a", [3, 5], -3, 3)
    g.draw("p", [3, 5], 0, 1)
    g.draw("scale", [5])
    g.draw("bias", [5])
    g.draw("spread", [5], 0.2, 2)
    g.draw("d", [2, 3], dtype="float64")
    g.input("k", [-100, -6, -1.5, 0, 0.5, 6, 100])
    g.input("labels", [0, 1, 0.25, 0.75, 1, 0, 0])
    g.input("classes", [4, 0, 4], "int32")
    g.input("off", False, "boolean")
    g.input("odd", [[1, nan, 3], [-inf, -inf, -inf], [2, inf, 0], [0, -inf, 5], [1000, -1000, 999]])
    g.first("""
        relu(k); relu6(k); leaky_relu(k, 0.1); gelu(k, #{approximate: true}); bias_add(a, bias)
        log_softmax(a, 0); embedding_lookup(transpose(a), classes); layer_norm(a, scale, bias)
        batch_norm(a, bias, spread, scale, 0.5, #{epsilon: 0.01}); softmax_cross_entropy(a, p)
        dropout(k, 0.5, #{training: off}); softmax(transpose(a), 0)
    """)
    g.second("""
        sigmoid(k); softplus(k); gelu(k); softmax(d); sparse_softmax_cross_entropy(a, classes)
        sigmoid_cross_entropy(k, labels); layer_norm(d); log_softmax(d); silu(k)
    """)
    g.values("""
        leaky_relu(k); relu(odd); sigmoid(odd); softplus(odd); softmax(odd); log_softmax(odd)
        layer_norm(d, #{axis: 0, epsilon: 0.1}); clip_by_global_norm([scale, bias], 1.5)
    """)


def host_attention(g):
    g.draw("a", [4, 2, 2])
    g.draw("b", [2, 3, 2])
    g.draw("c", [2, 3, 1])
    g.draw("bias", [4, 1, 3])
    g.input("mask", [[False, False, False], [True, False, True]], "boolean")
    g.input("one", 1, "int32")
    # Enough keys to be fused.
    g.view("keys", "tile(b, [1, 87, 1])")
    g.view("values", "tile(c, [1, 87, 1]) * cos(cumsum(tile(ones_like(c), [1, 87, 1]), 1))")
    g.first("""
        attention(a, b, c, #{mask: mask, bias: bias, scale: 2})
        attention(a, b, c, #{causal: true, length: one}); attention(a, keys, values, #{length: 200})
    """)
    g.second("attention(a, keys, values, #{causal: true})")


def host_decoders(g):
    g.draw("x", [2, 3, 4])
    g.draw("d", [2, 6], dtype="float64")
    g.draw("h", [2, 4], dtype="bfloat16")
    g.draw("open", [3, 4], known=[-1, 4])
    g.draw("scale", [4])
    g.draw("speeds", [2], 0, 1)
    g.input("at", [0, 7, 3], "int32")
    g.input("each", [[5], [9]], "int64")
    g.input("zero", [[0, 0], [1e-4, -2e-4]])
    g.first("""
        rms_norm(x, scale); rms_norm(open, #{epsilon: 0.5}); rms_norm(zero); rope(x, at); rope(open, at)
        rope(x, each, #{base: 50, interleaved: true}); rope(x, at, #{frequencies: speeds})
    """)
    g.first("rope(d, 100000)")
    g.second("rms_norm(d)")
    g.values("rms_norm(h); rope(h, [1, 300])")
    # The norms of one plan share a template, unless they differ in kind, epsilon, axis or layout.
    g.draw("left", [4, 4])
    g.draw("right", [4, 4])
    norms = (
        "layer_norm(layer_norm(left) * right) + layer_norm(left, #{epsilon: 0.5})"
        " + rms_norm(rms_norm(right) + left)"
        " + layer_norm(right, #{axis: 0}) * layer_norm(transpose(left)) + layer_norm(right)"
    )
    g.values(norms)
    g.first(norms)


def images(g):
    g.draw("x", [2, 4, 5, 2])
    g.draw("y", [1, 5, 4, 1])
    g.draw("w", [1, 3, 3, 4])
    g.draw("f", [3, 2, 2, 3])
    g.draw("h", [2, 2, 1, 2])
    g.draw("grouped", [2, 1, 2, 6])
    g.input("ties", [[[[n] for n in row] for row in [[1, 1, 0, 2], [1, 0, 2, 2], [-3, -3, 2, -1]]]])
    g.view("turned", 'y[":, ::-1, 1:"]')
    g.first("""
        conv2d(x, f, #{strides: 2, padding: "SAME"}); conv2d(w, grouped, #{groups: 2})
        conv2d(y, h, #{strides: [1, 2], dilations: [2, 1], padding: [[0, 1], [2, 0]]})
        max_pool(w, 2, #{padding: "SAME"}); max_pool(ties, 2, #{strides: 1}); avg_pool(turned, 2)
        avg_pool(y, 3, #{strides: 2, padding: "SAME"}); resize(y, [3, 7])
        resize(y, [7, 3], #{method: "nearest"})
    """)
    g.second("conv2d(turned, h); max_pool(y, [2, 3], #{strides: [2, 1]}) ** 2")
    g.values("""
        conv2d(y, h, #{dilations: 3, padding: "SAME"}); conv2d(x, h, #{groups: 2, strides: 3})
        max_pool(y - 5, 3, #{strides: 2, padding: [[1, 1], [0, 2]]}); max_pool(sqrt(ties), 2, #{strides: 1})
        avg_pool(x, [2, 3], #{padding: [[1, 0], [1, 1]]}); resize(w, [2, 4], #{align_corners: true})
    """)


def unknown_extents(g):
    g.draw("a", [3, 2], known=[-1, 2])
    g.draw("row", [1, 2], known=[-1, 2])
    g.draw("column", [3, 1], known=[-1, -1])
    g.draw("x", [2, 3, 3, 1], known=[-1, 3, 3, 1])
    g.draw("y", [1, 3, 4, 1], known=[-1, -1, -1, 1])
    g.input("classes", [1, 0, 1], "int32", known=[-1])
    g.draw("f", [2, 2, 1, 2])
    g.draw("v", [2])
    g.first("""
        a * row; column - row; mean(a, 0); concat([a, row, a], 0); reshape(a, [-1]); pad(a, [[1, 2], [0, 1]])
        a["::-2"]; a @ v; tile(a, [2, 1]); broadcast_to(row, shape_of(a)); gather(a, classes)
        mean(sparse_softmax_cross_entropy(a, classes)); conv2d(x, f)
        avg_pool(y, 2, #{padding: "SAME"}); max_pool(x, 2, #{padding: "SAME"}); split(a, 2, 1)[1]
    """)
    g.second("a / column")
    g.values("""
        shape_of(column); flatten(x, 1); variance(a, #{ddof: 1}); ones_like(column); a[-1]
        one_hot(classes, 2)
        conv2d(y, f, #{strides: 2, padding: "SAME"}); stack([a, a], 1); tril(a); conv2d(y, f)
    """)


def empty_and_scalar(g):
    g.draw("e", [0, 3])
    g.draw("a", [2, 3])
    g.draw("none", [0, 3], known=[-1, 3])
    g.input("s", -1.5)
    g.input("i", [], "int64")
    g.first("""
        exp(e) + s; sum(e, 0); prod(e, 0); transpose(e) @ e; concat([e, a], 0); gather(a, i)
        pad(e, [[1, 0], [0, 0]], #{value: 2}); sum(none * s); softmax(e); sum(s); stack([s, s * 2])
        broadcast_to(s, [2, 2]); reshape(s, [1, 1])
    """)
    g.second("s ** 3")
    g.values("""
        mean(e, 0); any(e > 0); all(e > 0, 0); reduce_max(e, 1); cumsum(e, 0); sort(e, 0); logsumexp(e, 0)
        sum(i); a[a > 9]; tile(a, [0, 2]); reshape(e, [3, 0]); argmax(s); mean(s); reduce_max(s); cumsum(s)
        shape_of(s); transpose(s); scatter_add(a, i, e)
    """)


GROUPS = [
    elementwise,
    reductions,
    linear,
    shapes,
    indexing,
    networks,
    host_attention,
    host_decoders,
    images,
    unknown_extents,
    empty_and_scalar,
]
