"""Cases at the ends of each dtype's range, at the corners of gradients, and where rounding decides."""

from fractions import Fraction
from math import inf

import numpy as np
import torch
from writer import evaluate, gradients, weights

# The exponents of two by which ordinary rows are scaled: near each end of the range, and past its root.
EXPONENTS = {
    "float16": [0, 13, -8],
    "bfloat16": [0, 125, -120],
    "float32": [0, 125, 70, -40, -120],
    "float64": [0, 1021, 520, -300, -1010],
}


def at_every_size(g, dtype, expression, degree):
    """`f(c * x) = c ** degree * f(x)`, so what PyTorch gives for ordinary rows holds for scaled ones."""
    x = g.wide[f"rows_{dtype}"]
    y = evaluate(expression, {"x": x})
    values = [y, *gradients((y * weights(y.shape, 1)).sum(), [x])]
    sizes = f"sizes_{dtype}"
    code = f"{{ let x = rows_{dtype} * {sizes}; oracle::unscaled({expression}, x, {sizes}, {degree}) }}"
    g.add(f"{expression} in {dtype}", code, values, [dtype] * 2)


def magnitudes(g):
    for dtype, exponents in EXPONENTS.items():
        row = [3.5, 3.75, -1.25, 3.25]
        g.input(f"rows_{dtype}", [np.roll(row, at) for at in range(len(exponents))], dtype)
        sizes = ", ".join(f"[{2.0**exponent!r}]".replace("e+", "e") for exponent in exponents)
        g.lines.append(f'let sizes_{dtype} = constant([{sizes}], "{dtype}");')
        orders = [2, 3, -2, 300] if dtype == "float32" else [2]
        for function in [f"norm(x, #{{ord: {order}, OVER}})" for order in orders] + ["std(x, #{OVER})"]:
            at_every_size(g, dtype, function.replace("OVER", "axis: 1, keepdims: true"), 1)
        at_every_size(g, dtype, "mean(x, #{axis: 1, keepdims: true})", 1)
        at_every_size(g, dtype, "l2_normalize(x, 1)", 0)
        at_every_size(g, dtype, "layer_norm(x, #{epsilon: 0})", 0)

    g.input("offset", [[1000.1] * 6, [1e30] * 6, [16777216 + 2 * n for n in [0, 1, 1, 0, 3, 0]]])
    g.values("max(abs(layer_norm(tile(offset, [1, 128]))), #{axis: 1})")
    g.input("wide", [2e19, -2e19, 1e19, 0, 0, 0])
    g.input("top", [3e38, -3e38, 3e38])
    g.input("tiny", [3e-30, 4e-30])
    g.input("short", [[3e-4, 4e-4], [3, 4], [0, 0]])
    g.input("stamps", [1700000001, 1700000002, 1700000006], "int32")
    g.first("layer_norm(offset); std(offset, 1); l2_normalize(short, 1, #{epsilon: 1e-6})")
    g.values("variance(offset, 1); variance(wide); layer_norm(top); logsumexp(top); softmax(top)")
    g.values("batch_norm(top, -top, abs(top)); clip_by_global_norm([wide, tiny, short], 2.0)")
    for arguments, unit in [("[top, top], 1.0", 1), ("[tiny], 1e-30", 1e30), ("[top], 1e-20", 1e20)]:
        clipped = f"clip_by_global_norm({arguments})[0]"
        g.case(f"{clipped}[0] * {unit}".replace("e+", "e"), oracle=f"{clipped} * {unit}")
    g.add("variance(stamps)", "variance(stamps)", [np.var([1, 2, 6])], ["float32"])


def corners(g):
    g.input("z", [[0, 0, 0], [0, -2, 2], [-1.5, 1.5, 3]])
    g.input("base", [0, 0, 0, 0, -2, -2, 1])
    g.input("power", [0, 0.5, 1, -1, 2, 0.5, 0])
    g.input("y", [0, 0, 1, 3e-30, 3e30])
    g.input("x", [0, -1, 0, 4e-30, -4e30])
    g.input("flat", [[2, 2, 2], [1, 2, 4]])
    g.input("masked", [[[[-inf], [-inf]], [[-inf], [1]]]])
    g.input("v", [1.5, -0.5, 2, 0.25])
    for order in ["0", "0.5", "1", "1.5", "2", "3", "40", "inf", "-0.5", "-1", "-3", "-inf"]:
        g.first(f"norm(z, 1, #{{ord: {order}}})")
    g.first("l2_normalize(z, 1); base ** power; atan2(y, x); std(flat, 1); std(flat, 1, #{ddof: 1})")
    g.second("variance(flat, 1); norm(v, #{ord: 3}); std(v, #{ddof: 1}); l2_normalize(v)")
    pooled = "torch.nn.functional.max_pool2d(masked.permute(0, 3, 1, 2), 2, 1, 1).permute(0, 2, 3, 1)"
    g.wide["torch"] = g.narrow["torch"] = torch
    g.case("max_pool(masked, 2, #{strides: 1, padding: [[1, 1], [1, 1]]})", 1, pooled)

    # PyTorch's CUDA kernels compute these in float32 and round once. Its CPU kernels do so only for some.
    for dtype in ["float16", "bfloat16"]:
        g.input(dtype, [0.25, 1000, -60000], dtype)
        for formula in ["T * 65536.0", "T / 1e5", "T + 70000", "1e5 / T", "T % 0.1", "1.001 ** T"]:
            rounded = evaluate(formula, {"T": g.narrow[dtype].float()}).to(g.narrow[dtype].dtype)
            g.add(formula.replace("T", dtype), formula.replace("T", dtype), [rounded])
        g.rounded(f"{dtype} == 0.25001; {dtype} < 1000.1; leaky_relu({dtype}, 1e-8)")
        g.first(f"{dtype} / 1e5")

    for old, new in [(26, 22), (14, 46), (2, 82), (3, 123)]:
        name = f"pixels_{old}"
        g.lines.append(f"let {name} = arange({old}.0).reshape([1, 1, {old}, 1]);")
        g.wide[name] = g.narrow[name] = torch.arange(float(old)).reshape(1, 1, old, 1)
        g.values(f'resize({name}, [1, {new}], #{{method: "nearest"}})')

    # Exact fractions are the oracle, since NumPy and PyTorch overflow or round here.
    for start, stop, count in [(2**53 + 1, 2**53 + 7, 4), (-(2**63) + 1, 2**63 - 1, 5), (-7, 0, 4)]:
        code = f'linspace({start}, {stop}, {count}, #{{dtype: "int64"}})'
        exact = [int(start + Fraction((stop - start) * at, count - 1)) for at in range(count)]
        g.add(code, code, [np.array(exact)])
    for code, exact in {
        'linspace(-1.5e308, 1.5e308, 5, #{dtype: "float64"})': np.arange(-2, 3) * 0.75e308,
        'arange(-1.5e308, 1.5e308, 1e308, #{dtype: "float64"})': np.array([-1.5, -0.5, 0.5]) * 1e308,
        'cast(linspace(0, 1.8e19, 3, #{dtype: "uint64"}), "float64")': np.array([0, 0.9e19, 1.8e19]),
        'arange(constant(3, "uint8"), 250, 100)': np.array([3, 103, 203], "uint8"),
        'arange(constant(-60000, "float16"), 60000, 40000)': np.array([-6e4, -2e4, 2e4], "float16"),
    }.items():
        g.add(code, code, [exact])


GROUPS = [magnitudes, corners]
