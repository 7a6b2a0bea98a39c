"""Writes cases/*.rhai, with expected values from NumPy and PyTorch: python tests/oracle/generate.py"""

from pathlib import Path

import control_flow
import extremes
import floats
import numpy as np
import science
import torch
import training
import transforms
from writer import Group

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
STEPS = 5


def integers(g):
    """From NumPy, as PyTorch lacks arithmetic on the wider unsigned types."""
    for dtype in INTEGERS:
        limits = np.iinfo(dtype)
        # Rhai's integers are int64, so larger values are made by wrapping, and compared as int64.
        top = min(limits.max, 2**63 - 1)
        signed = limits.min < 0
        a = np.array([top, limits.min, 7, -7, -7, 7, 5] if signed else [top, 0, 7, 200, 3, 9, 5], dtype)
        b = np.array([3, -1, 2, 2, -2, -2, 0] if signed else [3, 1, 2, 201, top, 4, 0], dtype)
        x, y = f"a_{dtype}", f"b_{dtype}"
        g.input(x, a, dtype)
        g.input(y, b, dtype)
        with np.errstate(all="ignore"):
            cases = {
                f"{x} * {y} + {x} * 3 - {y}": a * b + a * 3 - b,
                f"floor_div({x} + {x}, {y})": (a + a) // b,
                f"({x} - {y}) % {y}": (a - b) % b,
                f"{x} + {y} < {x}": a + b < a,
                f"sum({x})": a.astype("int64").sum(),
            }
            if dtype in ["int8", "int32", "int64", "uint64"]:
                cases |= {
                    f"floor_div({x}, {y}) + {x} % {y}": a // b + a % b,
                    f"abs(-{x}) + sign({y}) + {x} ** 5": abs(-a) + np.sign(b) + a**5,
                    f"argsort({x} - {y})": np.argsort(a - b, stable=True),
                    f"reduce_max({x} - {y})": (a - b).max(),
                }
        for expression, value in cases.items():
            if value.dtype == "uint64":
                expression, value = f'cast({expression}, "int64")', value.astype("int64")
            g.add(expression, expression, [value])


def dtypes(g):
    values = [1.37, -2.5, 0.1, 100.3, -0.007, 3, 0]
    for name, dtype in [("h", "float16"), ("b", "bfloat16"), ("f", "float32"), ("d", "float64")]:
        g.input(name, values, dtype)
    for name, dtype in [("i8", "int8"), ("i16", "int16"), ("i32", "int32"), ("i64", "int64")]:
        g.input(name, [100, -128, 7, -3, 0, 1, 127], dtype)
    g.input("u8", [200, 255, 0, 3, 1, 128, 9], "uint8")
    g.input("flag", [True, False, True, True, False, False, True], "boolean")
    # Halfway between neighbours, and past the range of float16.
    g.input("edge", [2049, 2051, 257, 259, 65519, 65520, np.nan])
    g.input("small", [6e-8, 2.9e-8, 3.1e-8, -1e-6, 6.1e-5])
    g.rounded("""
        i8 + u8; i16 * i8; i32 - i64; u8 + flag; i64 * h; h + b; b * f; f + d; i32 * d; i8 * 2; u8 - 10
        i32 * 0.5; d * 0.1; i32 / i8; i8 < u8; maximum(i8, u8); where(flag, i8, h); concat([i8, u8], 0)
        (i8 & u8) ^ (i16 | 5); flag & (i8 > 0) | (u8 == 0); sqrt(u8); mean(i8); sum(flag); prod(i8[[0, 1, 2]])
        cumsum(u8, 0); cast(f, "int8"); cast(f, "boolean"); cast(i16 * 3, "uint8"); cast(i8, "uint32")
        cast(flag, "float16"); cast(cast(edge, "float16"), "float32"); cast(cast(edge, "bfloat16"), "float32")
        cast(cast(small, "float16"), "float32") * 1e8
    """)
    for t in "hb":
        g.rounded(f"{t} * {t}; {t} / 3; exp({t}); sum({t}); mean(tile({t}, [999])); {t} @ {t}")
        g.rounded(f"softmax({t}); sort({t}); argmax({t}); cumsum({t}, 0)")
    g.first('tanh(h); b * f; cast(f, "float64") * d; f * i8')
    g.case("flag + 1", oracle='cast(flag, "int32") + 1')
    for expression, value in {
        "arange(7, -4, -3)": np.arange(7, -4, -3, "int32"),
        "arange(0.5, 2.0, 0.4)": np.arange(0.5, 2, 0.4, "float32"),
        'linspace(-1, 2, 7, #{dtype: "float64"})': np.linspace(-1, 2, 7),
        'eye(2, 3, #{dtype: "int16"})': np.eye(2, 3, dtype="int16"),
    }.items():
        g.add(expression, expression, [value])


OPTIMIZERS = [
    ("sgd(0.1)", "SGD", dict(lr=0.1)),
    (
        "sgd(0.1, #{momentum: 0.8, dampening: 0.3, weight_decay: 0.1})",
        "SGD",
        dict(lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.1),
    ),
    ("momentum(0.05, 0.9, #{nesterov: true})", "SGD", dict(lr=0.05, momentum=0.9, nesterov=True)),
    ("adam()", "Adam", {}),
    (
        "adam(0.4, #{beta1: 0.7, beta2: 0.5, epsilon: 0.01, amsgrad: true, weight_decay: 0.1})",
        "Adam",
        dict(lr=0.4, betas=(0.7, 0.5), eps=0.01, amsgrad=True, weight_decay=0.1),
    ),
    ("adagrad()", "Adagrad", {}),
    (
        "adagrad(0.3, #{initial_accumulator_value: 0.5, lr_decay: 0.2, epsilon: 0.01, weight_decay: 0.1})",
        "Adagrad",
        dict(lr=0.3, initial_accumulator_value=0.5, lr_decay=0.2, eps=0.01, weight_decay=0.1),
    ),
    ("adadelta()", "Adadelta", {}),
    (
        "adadelta(0.7, #{rho: 0.6, epsilon: 0.01, weight_decay: 0.1})",
        "Adadelta",
        dict(lr=0.7, rho=0.6, eps=0.01, weight_decay=0.1),
    ),
    ("rms_prop()", "RMSprop", {}),
    (
        "rms_prop(0.05, #{decay: 0.8, momentum: 0.5, epsilon: 0.01, centered: true, weight_decay: 0.1})",
        "RMSprop",
        dict(lr=0.05, alpha=0.8, momentum=0.5, eps=0.01, centered=True, weight_decay=0.1),
    ),
    ("sgd(exponential_decay(0.2, clock, 2, 0.5, #{staircase: true}))", "SGD", dict(lr=0.2)),
]


def optimizers(g):
    """Every optimizer takes its steps in the same runs, and is checked after each."""
    g.draw("start", [5])
    g.draw("target", [5])
    g.lines += [
        "let clock = variable(0);",
        "let optimizers = [",
        *(f"  {code}," for code, _, _ in OPTIMIZERS),
        "];",
        "let ws = optimizers.map(|optimizer| variable(start));",
        "let steps = ws.map(|w, i| optimizers[i].minimize(sum(square(w - target) + sin(w))));",
        "steps.push(clock.assign_add(1));",
        "let trail = [];",
        f"for step in 0..{STEPS} {{ run(steps); trail.push(run(ws)); }}",
    ]
    for i, (code, name, options) in enumerate(OPTIMIZERS):
        w = g.wide["start"].detach().clone().requires_grad_()
        optimizer = getattr(torch.optim, name)([w], **options)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5 if "exponential_decay" in code else 1)
        trail = []
        for _ in range(STEPS):
            optimizer.zero_grad()
            ((w - g.wide["target"]).square() + w.sin()).sum().backward()
            optimizer.step()
            schedule.step()
            trail.append(w.detach().clone())
        g.add(code, f"trail.map(|after| after[{i}])", trail, ["float32"] * STEPS)


def main():
    folder = Path(__file__).parent / "cases"
    folder.mkdir(exist_ok=True)
    modules = [floats, extremes, science, training, transforms, control_flow]
    for fill in [*(group for module in modules for group in module.GROUPS), integers, dtypes, optimizers]:
        group = Group(fill.__name__)
        fill(group)
        (folder / f"{group.name}.rhai").write_text(group.text())


if __name__ == "__main__":
    main()
