"""The two networks whose Adam step is timed."""

import math
from itertools import pairwise
from typing import Any

from workloads import Input, Shape, Workload

BATCH = 100
CLASSES = Input((BATCH,), "int64", below=10)

# Each layer has a bias, and a ReLU unless it is the last.
RHAI = """
    let strides = [1, 2, 2];
    let layers = inputs.extract(2);
    for (first, layer) in layers {
        let weights = variable(first);
        if layer > 0 { a = relu(a); }
        a = if weights.rank == 4 {
            conv2d(a, weights, #{strides: strides[layer], padding: "SAME"})
        } else {
            flatten(a, 1) @ weights
        };
        a += variable(zeros([weights.shape[-1]]));
    }
    a
"""


def torch_logits(torch: Any, hidden: Any, weights: list[Any], biases: list[Any]) -> Any:
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if layer > 0:
            hidden = torch.relu(hidden)
        if weight.ndim == 4:
            hidden = same_convolution(torch, hidden, weight, bias, stride=[1, 2, 2][layer])
        else:
            hidden = torch.addmm(bias, hidden.flatten(1), weight)
    return hidden


def same_convolution(torch: Any, images: Any, weight: Any, bias: Any, stride: int) -> Any:
    """PyTorch pads both sides alike, but SAME puts an odd row and column at the end."""
    functional = torch.nn.functional
    margin, odd = divmod(weight.shape[-1] - stride, 2)
    return functional.conv2d(
        functional.pad(images, (0, 1, 0, 1)) if odd else images, weight, bias, stride, margin
    )


def channels_first(torch: Any, tensors: list[Any]) -> list[Any]:
    images, classes, *filters, dense, last = tensors
    moved = [images.permute(0, 3, 1, 2), *(each.permute(3, 2, 0, 1) for each in filters)]
    images, *filters = (each.clone(memory_format=torch.contiguous_format) for each in moved)
    # The rows of the first dense layer follow the order in which the images are flattened.
    dense = dense.reshape(7 * 7, 12, -1).transpose(0, 1).reshape(dense.shape)
    return [images, classes, *filters, dense, last]


def first_weights(shapes: list[Shape]) -> list[Input]:
    return [Input(shape, deviation=math.prod(shape[:-1]) ** -0.5) for shape in shapes]


def step_flops(shapes: list[Shape], positions: list[int]) -> int:
    """Three products for each layer, but the first needs no gradient for its input."""
    forward = [2 * BATCH * math.prod(shape) * count for shape, count in zip(shapes, positions, strict=True)]
    return 3 * sum(forward) - forward[0]


def mlp() -> Workload:
    shapes: list[Shape] = list(pairwise([784, 200, 100, 60, 30, 10]))
    inputs = [Input((BATCH, 784)), CLASSES, *first_weights(shapes)]
    return Workload("mlp", inputs, RHAI, torch=torch_logits, flops=step_flops(shapes, [1] * 5), trains=True)


def cnn() -> Workload:
    shapes: list[Shape] = [(6, 6, 1, 4), (5, 5, 4, 8), (4, 4, 8, 12), (7 * 7 * 12, 200), (200, 10)]
    return Workload(
        "cnn",
        [(BATCH, 28, 28, 1), CLASSES, *first_weights(shapes)],
        RHAI,
        torch=torch_logits,
        torch_layout=channels_first,
        flops=step_flops(shapes, [28 * 28, 14 * 14, 7 * 7, 1, 1]),
        trains=True,
    )
