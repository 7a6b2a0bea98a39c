"""The groups that check `vmap`, Jacobians, Hessians and the options of `gradients`, against `torch.func`."""

import torch
from torch.func import grad, hessian, jacrev, vmap
from torch.nn import functional


def detached(g, names):
    return [g.wide[name].detach() for name in names.split()]


def add(g, code, values, dtype="float32"):
    values = torch.utils._pytree.tree_leaves(values)
    g.add(code, code, values, [dtype] * len(values))


def host_per_example(g):
    g.draw("xs", [3, 4], known=[-1, 4])
    g.input("labels", [1, 0, 1], "int64", known=[-1])
    g.draw("w", [4, 3], -1, 1)
    g.draw("b", [3])
    g.draw("v", [3, 2])
    g.draw("images", [3, 4, 3, 2], known=[-1, 4, 3, 2])
    g.draw("filter", [2, 2, 2, 2], -1, 1)
    xs, labels, w, b, v, images, filter = detached(g, "xs labels w b v images filter")

    def loss(params, x, label):
        return functional.cross_entropy(torch.tanh(x @ params[0] + params[1]) @ params[2], label)

    def per_example(*params):
        return vmap(grad(loss), (None, 0, 0))(params, xs, labels)

    each = "|x, label| gradients(sparse_softmax_cross_entropy(tanh(x @ w + b) @ v, label), [w, b, v])"
    add(g, f"vmap({each}, [xs, labels])", per_example(w, b, v))
    add(
        g,
        f"gradients(square(vmap({each}, [xs, labels])[0]), [w, v])",
        grad(lambda w, v: per_example(w, b, v)[0].square().sum(), (0, 1))(w, v),
    )

    def energy(filter, image):
        return functional.conv2d(image.permute(2, 0, 1), filter.permute(3, 2, 0, 1)).sin().sum()

    add(
        g,
        "vmap(|image| gradients(sin(conv2d(image[None], filter)), [filter, image]), images)",
        vmap(grad(energy, (0, 1)), (None, 0))(filter, images),
    )
    add(g, "vmap(|row| row * b[row.argmax() % 3], xs)", torch.stack([x * b[x.argmax() % 3] for x in xs]))


def host_derivatives(g):
    g.draw("x", [3], dtype="float64")
    g.draw("m", [2, 3], dtype="float64")
    g.draw("a", [3, 3], dtype="float64")
    g.draw("fed", [2, 2], dtype="float64", known=[-1, 2])
    x, m, a, fed = detached(g, "x m a fed")

    def check(code, values):
        add(g, code, values, "float64")

    # Each function of `x` alone has more results than inputs, and so takes forward mode.
    functions = {
        "sin(m * x)": lambda x, m: torch.sin(m * x),
        "softmax(m * x)": lambda x, m: torch.softmax(m * x, -1),
        "layer_norm(m + x * x)": lambda x, m: functional.layer_norm(m + x * x, [3]),
        "solve(a + diag(x), m.T)": lambda x, m: torch.linalg.solve(a + torch.diag(x), m.T),
        "abs(fft(m * x))": lambda x, m: torch.fft.fft(m * x).abs(),
        "cumprod(concat([x, m[0]])[::-1], 0)": lambda x, m: torch.cat([x, m[0]]).flip(0).cumprod(0),
        "sort(m * x, 1)[:, [2, 0]]": lambda x, m: (m * x).sort(1).values[:, [2, 0]],
    }
    for code, function in functions.items():
        by_x, by_m = torch.autograd.functional.jacobian(function, (x, m))
        check(f"[jacobian({code}, x)] + jacobian({code}, [x, m])", [by_x, by_x, by_m])
    check("jacobian(tanh(m @ x) @ m, x)", jacrev(lambda x: torch.tanh(m @ x) @ m)(x))
    check("jacobian(m @ sin(x @ a), x)", jacrev(lambda x: m @ torch.sin(x @ a))(x))
    check("jacobian(sin(a @ m[0]) @ a @ m.T, a)", jacrev(lambda a: torch.sin(a @ m[0]) @ a @ m.T)(a))
    check("jacobian(fed @ fed.T, fed)", jacrev(lambda fed: fed @ fed.T)(fed))
    check("hessian(logsumexp(m @ x), [x, m])", hessian(lambda x, m: (m @ x).logsumexp(0), (0, 1))(x, m))
    check("hessian(slogdet(a)[1], a)", jacrev(jacrev(lambda a: torch.linalg.slogdet(a)[1]))(a))
    check("hessian(norm(x), x)", hessian(torch.linalg.vector_norm)(x))
    check("jacobian(hessian(prod(sin(x)), x), x)", jacrev(hessian(lambda x: x.sin().prod()))(x))

    def weighted(x):
        return (torch.sin(m @ x) * m[:, 0]).sum() + 3 * (x * x).sum()

    check("gradients([sin(m @ x), x * x], [x], #{grad_ys: [m[:, 0], 3]})", grad(weighted)(x))
    check(
        "{ let e = exp(x); gradients(sin(e * x), [x, e], #{stop_gradients: [e]}) }",
        grad(lambda x, e: torch.sin(e * x).sum(), (0, 1))(x, x.exp()),
    )


GROUPS = [host_per_example, host_derivatives]
