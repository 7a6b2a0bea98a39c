"""PyTorch as a peer: eager, compiled, and as a CUDA graph."""

import gc
import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import method
import numpy as np
from settings import Settings
from workloads import Workload

from peers.library import Library, Prepared


class Torch(Library):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # Several workers compile at once, and each would start a process for every core.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        self.torch = torch = importlib.import_module("torch")
        self.device = "cuda" if self.on_gpu else "cpu"
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        # The first optimizer imports much of the library, which is no part of a step's memory.
        torch.optim.Adam([torch.zeros(1, device=self.device, requires_grad=True)])
        # So that a collection need not walk the library's own objects.
        gc.freeze()

    def prepare(self, peer: str, workload: Workload) -> Prepared:
        torch = self.torch
        if peer == "torch.compile":
            # Every workload goes through one lambda, which would soon reach the limit on recompiling.
            torch.compiler.reset()
        # An earlier workload's tensors may linger in cycles, and would be freed during this one.
        gc.collect()
        held_before = torch.cuda.memory_allocated() if self.on_gpu else 0
        tensors = [
            torch.from_numpy(array).to(self.device).to(getattr(torch, spec.dtype))
            for array, spec in zip(self.load(workload), workload.inputs, strict=True)
        ]
        if workload.torch_layout:
            tensors = workload.torch_layout(torch, tensors)
        formula = workload.torch or workload.python
        assert formula
        first_rows = None
        if workload.trains:
            step, loss = self.training(formula, tensors, peer)
            samples = [np.array([loss])]
        else:
            function = self.compiled(formula) if peer == "torch.compile" else partial(formula, torch)
            step = partial(function, *tensors)
            samples, first_rows = self.checked(step(), workload)
        # A graph's replay allocates nothing, so its peak would say nothing.
        peak = self.peak_bytes(step) - held_before if self.on_gpu and peer != "torch graph" else None
        return Prepared(step, samples, first_rows, peak)

    def wait(self, last: Any) -> None:
        if self.on_gpu:
            self.torch.cuda.synchronize()

    def checked(self, result: Any, workload: Workload) -> tuple[list[Any], Any]:
        results = result if isinstance(result, tuple) else (result,)
        sampled = [method.sample(each.detach()).cpu() for each in results]
        samples = [(each if each.is_complex() else each.double()).numpy() for each in sampled]
        return samples, result[: method.FLOAT64_ROWS].cpu().numpy() if workload.against_float64 else None

    def peak_bytes(self, step: Callable[[], Any]) -> int:
        """Of a later step, since the first one autotunes on scratch memory."""
        self.torch.cuda.reset_peak_memory_stats()
        self.wait(step())
        return int(self.torch.cuda.max_memory_allocated())

    def compiled(self, formula: Callable[..., Any]) -> Any:
        torch = self.torch
        # Keep the code that was compiled on a busy device, but choose among its variants on an idle one.
        config: Any = importlib.import_module("torch._inductor.config")
        config.autotune_local_cache = False
        return torch.compile(lambda *tensors: formula(torch, *tensors), dynamic=False, fullgraph=True)

    def start_compiler(self) -> None:
        """A process's first compilation takes seconds, even from the cache."""
        self.wait(self.compiled(lambda torch, a: a * 2 + 1)(self.torch.ones(8, device=self.device)))
        gc.freeze()

    def training(
        self, logits: Callable[..., Any], tensors: list[Any], peer: str
    ) -> tuple[Callable[[], Any], float]:
        """The step, and the loss after the first few."""
        torch, as_graph = self.torch, peer == "torch graph"
        batch, classes, *initial = tensors
        weights = [tensor.requires_grad_() for tensor in initial]
        # A filter has its outputs first, and a dense layer last.
        biases = [each.new_zeros(each.shape[0 if each.ndim == 4 else 1]).requires_grad_() for each in weights]
        options = {} if peer == "torch" else {"capturable": as_graph, "fused": True}
        optimizer = torch.optim.Adam(weights + biases, lr=0.001, **options)

        def entropy(torch: Any) -> Any:
            return torch.nn.functional.cross_entropy(logits(torch, batch, weights, biases), classes)

        loss = self.compiled(entropy) if peer == "torch.compile" else partial(entropy, torch)

        def step() -> None:
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

        for _ in range(method.CHECKED_AFTER_STEPS):
            step()
        result = loss().item()
        if not as_graph:
            return step, result
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        # The closure keeps the weights alive, since the graph holds only their addresses.
        return lambda: (graph.replay(), step), result

    def resident_growth(self, peer: str, workload: Workload) -> int | None:
        """It needs a new process, since a peak never falls."""
        before = method.peak_resident_bytes(os.getpid())
        self.prepare(peer, workload)
        after = method.peak_resident_bytes(os.getpid())
        return after - before if before and after else None
