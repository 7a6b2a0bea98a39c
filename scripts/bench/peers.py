"""The libraries that tensorsh is measured against. Each is used only if it is installed."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from workloads import Inputs, formulas

CHECKED_AFTER_STEPS = 3


@dataclass(frozen=True)
class Entry:
    """One way to run a workload."""

    name: str
    step: Callable[[], Any]
    result: Any
    """What tensorsh must agree with."""
    wait: Callable[[Any], Any] = lambda last: None


def numpy_entries(name: str, inputs: Inputs, on_gpu: bool) -> Iterator[Entry]:
    if not on_gpu and (formula := formulas(np).get(name)):
        yield Entry("numpy", lambda: formula(*inputs), formula(*inputs))


def jax_entries(name: str, inputs: Inputs, on_gpu: bool) -> Iterator[Entry]:
    jax = importlib.import_module("jax")
    jax.config.update("jax_default_matmul_precision", "highest")
    if formula := formulas(jax.numpy).get(name):
        arrays = jax.device_put(inputs, jax.devices("gpu" if on_gpu else "cpu")[0])
        compiled = jax.jit(formula)
        yield Entry("jax", lambda: compiled(*arrays), np.asarray(compiled(*arrays)), jax.block_until_ready)


def torch_entries(name: str, inputs: Inputs, on_gpu: bool) -> Iterator[Entry]:
    torch = importlib.import_module("torch")
    torch.backends.cuda.matmul.allow_tf32 = False
    tensors = [torch.from_numpy(array).to("cuda" if on_gpu else "cpu") for array in inputs]

    def wait(_: Any) -> None:
        if on_gpu:
            torch.cuda.synchronize()

    if name == "mlp":
        yield Entry("torch", *torch_training(torch, tensors, as_graph=False), wait)
        if on_gpu:
            yield Entry("torch graph", *torch_training(torch, tensors, as_graph=True), wait)
        return
    own: dict[str, Callable[..., Any]] = {
        "chain": lambda a, b, c: torch.tanh(a * b + c) * torch.sigmoid(a) + 0.5 * a,
        "softmax": lambda a: torch.softmax(a, -1),
        "layernorm": lambda a: torch.nn.functional.layer_norm(a, a.shape[-1:]),
        "transpose": lambda a: a.T.contiguous(),
    }
    formula = own.get(name) or formulas(torch)[name]
    yield Entry("torch", lambda: formula(*tensors), formula(*tensors).cpu().numpy(), wait)
    if on_gpu and name != "matmul":
        compiled = torch.compile(formula, dynamic=False)
        yield Entry("torch.compile", lambda: compiled(*tensors), compiled(*tensors).cpu().numpy(), wait)


def torch_training(torch: Any, tensors: list[Any], as_graph: bool) -> tuple[Callable[[], Any], float]:
    """The step, and the loss after the first few."""
    batch, classes, *initial = tensors
    weights = [tensor.clone().requires_grad_() for tensor in initial]
    biases = [tensor.new_zeros(tensor.shape[1]).requires_grad_() for tensor in initial]
    options = {"capturable": True, "fused": True} if as_graph else {}
    optimizer = torch.optim.Adam(weights + biases, lr=0.001, **options)

    def loss() -> Any:
        hidden = batch
        for weight, bias in zip(weights[:-1], biases, strict=False):
            hidden = torch.relu(torch.addmm(bias, hidden, weight))
        return torch.nn.functional.cross_entropy(torch.addmm(biases[-1], hidden, weights[-1]), classes)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    for _ in range(CHECKED_AFTER_STEPS):
        step()
    result = loss().item()
    if not as_graph:
        return step, result
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    # The closure keeps the weights alive, since the graph holds only their addresses.
    return lambda: (graph.replay(), step), result


PEERS = {"numpy": numpy_entries, "torch": torch_entries, "jax": jax_entries}


def installed() -> list[str]:
    return [name for name in PEERS if importlib.util.find_spec(name)]
