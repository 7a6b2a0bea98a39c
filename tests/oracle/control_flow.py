"""The group that checks `scan`, `while_loop` and `recompute`, against loops written out in PyTorch."""

import torch
from transforms import add
from writer import gradients


def with_gradients(g, code, names, loop):
    """The sum of a loop's result, its gradients, and those of the first gradient's squares."""
    xs = [g.wide[name].detach().requires_grad_() for name in names.split(", ")]
    y = loop(*xs).sum()
    first = gradients(y, xs)
    second = gradients(first[0].square().sum(), xs)
    orders = f"[y] + first + gradients(square(first[0]), [{names}])"
    code = f"{{ let y = sum({code}); let first = gradients(y, [{names}]); {orders} }}"
    add(g, code, [value.detach() for value in [y, *first, *second]], "float64")


def host_control_flow(g):
    g.draw("xs", [12, 2, 3], -1, 1, dtype="float64", known=[-1, -1, 3])
    g.draw("w", [3, 12], -1, 1, dtype="float64")
    g.draw("p", [2], 0.5, 1.5, dtype="float64")

    def lstm(w, xs):
        h = cell = torch.zeros_like(xs[0])
        outputs = []
        for x in xs.flip(0):
            admit, keep, candidate, emit = ((h + x) @ w).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            h = emit.sigmoid() * cell.tanh()
            outputs.append(h)
        return torch.stack(outputs).flip(0) * xs

    body = (
        "|s, x| { let [admit, keep, candidate, emit] = split((s.h + x) @ w, 4, 1); "
        "let cell = sigmoid(keep) * s.cell + sigmoid(admit) * tanh(candidate); "
        "let h = sigmoid(emit) * tanh(cell); [#{h: h, cell: cell}, h] }"
    )
    start = "#{h: zeros_like(xs[0]), cell: zeros_like(xs[0])}"
    with_gradients(g, f"scan({body}, {start}, xs, #{{reverse: true}})[1] * xs", "w, xs", lstm)

    def bounce(p):
        height, speed = p[0], torch.zeros(())
        for _ in range(200):
            speed = -0.8 * speed if height < 0 and speed < 0 else speed - 0.05 * p[1] - 0.01 * speed.sin()
            height = height + 0.05 * speed
        return height

    body = (
        "|s, i| { let speed = cond((s[0] < 0) & (s[1] < 0), "
        "-0.8 * s[1], s[1] - 0.05 * p[1] - 0.01 * sin(s[1])); "
        "[[s[0] + 0.05 * speed, speed], ()] }"
    )
    with_gradients(g, f"scan({body}, [p[0], 0.0], 200)[0][0]", "p", bounce)

    def settle(p):
        x = p
        while x.sum() > 0.01:
            x = 0.97 * x / (1 + 0.01 * p * x.flip(0))
        return x

    code = "while_loop(|x| sum(x) > 0.01, |x| 0.97 * x / (1 + 0.01 * p * x[::-1]), p)"
    with_gradients(g, code, "p", settle)

    def layers(w, xs):
        return ((xs @ w).tanh() @ w.T).sin() * xs

    with_gradients(g, "recompute(|| sin(recompute(|| tanh(xs @ w)) @ w.T)) * xs", "w, xs", layers)


GROUPS = [host_control_flow]
