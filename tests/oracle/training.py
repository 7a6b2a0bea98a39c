"""The groups that check further layers, and steps of training, against PyTorch."""

import math

import numpy as np
import torch
import torch.nn.functional as F
import transformers

RUNS = 8


def host_layers(g):
    g.draw("x", [2, 3, 2, 4])
    g.draw("rows", [3, 4], known=[-1, 4])
    g.draw("d", [2, 2, 4], dtype="float64")
    g.draw("h", [2, 2, 4], dtype="bfloat16")
    g.draw("scale", [4])
    g.draw("bias", [4])
    g.draw("first", [3, 2])
    g.draw("second", [2, 2])
    g.draw("third", [2, 2])
    g.input("k", [-100, -1.5, 0, 0.5, 100])
    g.input("classes", [3, -100, 0], "int32")
    g.input("many", [[6, 0, 3, 1], [5, 2, 4, 6]], "int32")
    g.input("few", [5, 3], "int64")
    g.input("flat", [[[3, 3, 1, 2], [3, 3, 1, 5]]])
    g.first("""
        group_norm(x, 2, scale, bias); group_norm(x, 4); group_norm(rows, 1, scale, #{epsilon: 0.5})
        group_norm(flat, 2); batch_norm(x, (), (), scale, bias, #{training: true}); elu(k, 0.5)
        batch_norm(rows, (), (), #{training: true, epsilon: 0.1})
        sparse_softmax_cross_entropy(rows, classes, #{ignore_index: -100})
        sparse_softmax_cross_entropy(rows, abs(classes) % 4, #{label_smoothing: 1})
    """)
    g.second("""
        group_norm(d, 2); batch_norm(d, (), (), #{training: true}); elu(rows)
        sparse_softmax_cross_entropy(rows, classes, #{ignore_index: -100, label_smoothing: 0.2})
    """)
    g.values("group_norm(h, 2); batch_norm(h, (), (), #{training: true})")
    for ids in ["many", "few"]:
        for strategy in ["mod", "div"]:
            g.first(f'embedding_lookup([first, second, third], {ids}, #{{partition_strategy: "{strategy}"}})')
    extreme_norms(g)


def extreme_norms(g):
    """Huge values, channels of unlike sizes, and a large offset. The gradient is taken before the scaling."""
    g.input("whole", g.random.randint(-99, 99, [2, 3, 4]))
    g.input("sizes", [2.0**120, 2.0**54, 2.0**49, 2.0**47])
    for call in ["group_norm({}, 2)", "batch_norm({}, (), (), #{{training: true}})", "rms_norm({})"]:
        for values in ["whole * sizes", "whole + 10000000", "whole * 0 + 2.0 ** 100"]:
            g.first(call.format(values))


def host_convolutions(g):
    g.draw("x", [2, 3, 2, 2])
    g.draw("open", [1, 2, 3, 2], known=[-1, -1, -1, 2])
    g.draw("signals", [2, 7, 2], known=[-1, -1, 2])
    g.draw("taps", [3, 2, 2])
    g.draw("halves", [2, 1, 4])
    g.draw("f", [3, 2, 1, 2])
    g.draw("each", [2, 2, 2, 2])
    g.first("""
        conv1d(signals, taps); conv1d(signals, taps, 2, "SAME")
        conv1d(signals, halves, #{padding: [3, 0], dilations: 3, groups: 2})
        depthwise_conv2d(x, each); depthwise_conv2d(open, each, 2, "SAME")
        depthwise_conv2d(x, each, #{rate: 2, padding: "SAME"}); conv2d_transpose(x, f, #{strides: 2})
        conv2d_transpose(x, f, [2, 5, 5, 1], [2, 3], "SAME"); conv2d_transpose(x, f, [8, 3], [2, 1], "VALID")
        conv2d_transpose(open, f, #{strides: [1, 3], padding: "VALID", dilations: 2})
        conv2d_transpose(open, f, #{strides: 2, padding: [[1, 1], [0, 1]], groups: 2})
    """)
    g.second("conv2d_transpose(open, f)")


def host_resampling(g):
    g.draw("x", [1, 4, 5, 1])
    g.draw("wide", [1, 3, 17, 2])
    g.draw("pair", [2, 4, 5, 2], known=[-1, -1, -1, 2])
    g.input("boxes", [[0.1, 0.2, 0.9, 0.7], [0.8, 0.91, 0.15, 0.3], [-0.2, 0.45, 0.7, 1.23]])
    g.input("whole", [[0, 0, 1, 1]])
    g.first("""
        resize(x, [7, 3], #{method: "bicubic"}); resize(x, [1, 8], #{method: "bicubic", align_corners: true})
        resize(x, [7, 3], #{method: "nearest_exact"}); resize(wide, [5, 4], #{antialias: true})
        resize(wide, [2, 5], #{method: "bicubic", antialias: true})
        resize(x, [3, 2], #{antialias: true, align_corners: true})
        crop_and_resize(pair, boxes, [1, 0, 1], [3, 4], #{extrapolation_value: 9})
        crop_and_resize(pair, boxes, [1, 0, 1], [1, 2])
        crop_and_resize(pair, boxes, [0, 0, 1], [2, 3], #{method: "nearest"})
    """)
    g.values("crop_and_resize(x, whole, [0], [8, 7])")


def add_trail(g, code, trail):
    """A case that runs the Rhai `code`, which gives an array of tensors."""
    g.add(" ".join(code.split()), f"{{{code}}}", trail, ["float32"] * len(trail))


def train(g, code, make, accumulate=1, clip=None, scaler=None, schedule=None):
    """The weights after each run. With a scaler, the gradient of one batch is infinite."""
    weights = [g.narrow[name].clone().requires_grad_() for name in ["start", "other"]]
    optimizer = make(weights)
    scheduler = schedule(optimizer) if schedule else None
    sizes = "spoilt" if scaler else "sizes"
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    trail = []
    for run in range(RUNS):
        w, u = weights
        loss = ((w - g.narrow["targets"][run]).square() + (w * u).sin()).sum() * g.narrow[sizes][run]
        scaler.scale(loss / accumulate).backward()
        if (run + 1) % accumulate == 0:
            scaler.unscale_(optimizer)
            if clip:
                torch.nn.utils.clip_grad_norm_(weights, clip)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            if scheduler:
                scheduler.step()
        trail.append(torch.cat(weights).detach().clone())
    add_trail(g, f"trail.call({sizes}, |loss, n| {code})", trail)


def host_steps(g):
    g.draw("start", [3])
    g.draw("other", [1])
    g.draw("targets", [RUNS, 3])
    g.input("sizes", [1, 0.1, 3, 1, 0.05, 0.1, 2, 1])
    g.input("spoilt", [1, 0.1, math.inf, 1, 0.05, 0.1, 2, 1])
    g.lines.append(f"""let trail = |sizes, make| {{
  let [w, u, at] = [variable(start), variable(other), variable(0)];
  let loss = sum(square(w - targets[at]) + sin(w * u)) * sizes[at];
  let step = [make.call(loss, create_global_step()), at.assign_add(1)];
  let after = [];
  for count in 0..{RUNS} {{ run(step); after.push(concat([w, u]).eval()); }}
  after
}};""")
    optim = torch.optim
    train(g, "adamw().minimize(loss)", optim.AdamW)
    train(
        g,
        "adamw(0.3, #{weight_decay: 0.5, beta1: 0.7, amsgrad: true}).minimize(loss)",
        lambda weights: optim.AdamW(weights, 0.3, (0.7, 0.999), weight_decay=0.5, amsgrad=True),
    )
    train(g, "sgd(0.1).minimize(loss, #{clip_norm: 2, loss_scale: 128})", lambda w: optim.SGD(w, 0.1), clip=2)
    train(
        g,
        "momentum(0.1, 0.9, #{dampening: 0.5}).minimize(loss, #{accumulate: 3})",
        lambda weights: optim.SGD(weights, 0.1, 0.9, 0.5),
        accumulate=3,
    )
    for accumulate in [1, 2]:
        train(
            g,
            f'adamw(0.1).minimize(loss, #{{accumulate: {accumulate}, clip_norm: 3, loss_scale: "dynamic"}})',
            lambda weights: optim.AdamW(weights, 0.1),
            accumulate,
            clip=3,
            scaler=torch.amp.GradScaler("cpu"),
        )
    train(
        g,
        "adam(cosine_decay(0.2, n, 4, #{warmup: 1})).minimize(loss, #{global_step: n, accumulate: 2})",
        lambda weights: optim.Adam(weights, 0.2),
        accumulate=2,
        schedule=lambda optimizer: transformers.get_cosine_schedule_with_warmup(optimizer, 1, 4),
    )
    cosine_with_floor(g)
    running_statistics(g)


def cosine_with_floor(g):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6, eta_min=0.1)
    rates = []
    for _ in range(7):
        rates.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    add_trail(g, "[cosine_decay(0.5, arange(9), 6, #{floor: 0.1})]", [np.array(rates + [0.1] * 2)])


def running_statistics(g):
    """A layer that is applied to its own result, in a step that fetches only gradients, and then predicts."""
    g.draw("batch", [3, 2, 2])
    mean, variance = torch.zeros(2), torch.ones(2)
    scale, bias = torch.ones(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.SGD([scale, bias], 0.1)

    def network(is_training):
        x = g.narrow["batch"].mT
        for _ in range(2):
            x = F.batch_norm(x, mean, variance, scale, bias, is_training, 0.3).sin()
        return x.mT

    for _ in range(3):
        optimizer.zero_grad()
        network(True).mean().backward()
        optimizer.step()
    for flag in ["true", "flag"]:
        code = f"""
    let [m, v, scale, bias] = [0, 1, 1, 0].map(|start| variable(fill([2], start * 1.0)));
    let flag = variable(true);
    let layer = |x, training| sin(batch_norm(x, m, v, scale, bias, #{{training: training, momentum: 0.3}}));
    let step = sgd(0.1).minimize(mean(layer.call(layer.call(batch, {flag}), {flag})));
    for count in 0..3 {{ run(step); }}
    run(flag.assign(false));
    [layer.call(layer.call(batch, flag), false).eval(), m, v, scale, bias]
  """
        add_trail(g, code, [network(False), mean, variance, scale, bias])


GROUPS = [host_layers, host_convolutions, host_resampling, host_steps]
