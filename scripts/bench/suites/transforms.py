"""Per-example gradients, Hessians and Jacobians, beside `jax.vmap` and its like under `jax.jit`."""

import importlib
from itertools import pairwise
from typing import Any

from workloads import Formula, Input, Target, Workload

from suites.networks import first_weights

# `params` has each layer's weights and then its bias.
RHAI_NETWORK = """
    let network = |x, params| {
        for first in range(0, params.len(), 2) {
            if first > 0 { x = tanh(x); }
            x = x @ params[first] + params[first + 1];
        }
        x
    };
"""
RHAI_PER_EXAMPLE = """
    let params = inputs.extract(2);
    let per_example = vmap(|x, label| {
        gradients(sparse_softmax_cross_entropy(network.call(x, params), label), params)
    }, [a, b]);
"""


def parameters(widths: list[int]) -> list[Input]:
    layers = first_weights(list(pairwise(widths)))
    return [each for weights in layers for each in (weights, Input(weights.shape[1:], deviation=0.1))]


def network(np: Any, x: Any, params: tuple[Any, ...]) -> Any:
    for first in range(0, len(params), 2):
        x = (np.tanh(x) if first else x) @ params[first] + params[first + 1]
    return x


def jax() -> Any:
    return importlib.import_module("jax")


def per_example(np: Any, images: Any, labels: Any, *params: Any) -> Any:
    def loss(params: tuple[Any, ...], x: Any, label: Any) -> Any:
        return -jax().nn.log_softmax(network(np, x, params))[label]

    return jax().vmap(jax().grad(loss), (None, 0, 0))(params, images, labels)


def clipped_mean(np: Any, *inputs: Any) -> Any:
    """What differentially private SGD steps along, before its noise."""
    gradients = per_example(np, *inputs)
    norms = np.sqrt(sum(np.square(each).reshape(len(each), -1).sum(1) for each in gradients))
    return [np.tensordot(1 / np.maximum(norms, 1), each, 1) / len(each) for each in gradients]


def network_hessian(np: Any, x: Any, *params: Any) -> Any:
    return jax().hessian(lambda x: jax().nn.logsumexp(network(np, x, params)))(x)


def rosenbrock_hessian(np: Any, x: Any) -> Any:
    return jax().hessian(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))(x)


def network_jacobian(np: Any, x: Any, *params: Any) -> Any:
    return jax().jacfwd(lambda x: network(np, x, params))(x)


def workloads(target: Target) -> list[Workload]:
    def beside_jax(name: str, inputs: list[Input], rhai: str, python: Formula) -> Workload:
        return Workload(name, inputs, RHAI_NETWORK + rhai, python, peers=("jax",))

    batch = target.extent(1024, 128)
    examples = [Input((batch, 784)), Input((batch,), "int64", below=10), *parameters([784, 256, 128, 10])]
    side = target.extent(500, 500)
    return [
        beside_jax("per-example", examples, RHAI_PER_EXAMPLE + "per_example", per_example),
        beside_jax(
            "per-example-clipped",
            examples,
            RHAI_PER_EXAMPLE
            + """let norms = sqrt(add_n(per_example.map(|each| sum(flatten(square(each), 1), 1))));
            per_example.map(|each| tensordot(1 / maximum(norms, 1), each, 1) / each.shape[0])""",
            clipped_mean,
        ),
        beside_jax(
            "hessian-mlp",
            [Input((side,)), *parameters([side, 256, 256, 10])],
            "hessian(logsumexp(network.call(a, inputs.extract(1))), a)",
            network_hessian,
        ),
        beside_jax(
            "hessian-rosenbrock",
            [Input((side,))],
            "hessian(sum(100 * (a[1:] - a[:-1] ** 2) ** 2 + (1 - a[:-1]) ** 2), a)",
            rosenbrock_hessian,
        ),
        beside_jax(
            "jacobian-mlp",
            [Input((64,)), *parameters([64, 512, 512, 2048])],
            "jacobian(network.call(a, inputs.extract(1)), a)",
            network_jacobian,
        ),
    ]
