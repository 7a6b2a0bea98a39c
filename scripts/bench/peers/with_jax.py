"""JAX, under jit, as a peer."""

import importlib
from functools import partial
from typing import Any

import method
import numpy as np
from settings import Settings
from workloads import Workload

from peers.library import Library, Prepared


class Jax(Library):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.jax = jax = importlib.import_module("jax")
        jax.config.update("jax_compilation_cache_dir", str(settings.folder / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
        if not self.on_gpu:
            jax.config.update("jax_platforms", "cpu")
        self.device = jax.devices("gpu" if self.on_gpu else "cpu")[0]

    def prepare(self, peer: str, workload: Workload) -> Prepared:
        assert workload.python
        jax = self.jax
        jax.config.update("jax_enable_x64", workload.dtype == "float64")
        # This turns TF32 off, and leaves 16-bit products their fastest kernels.
        jax.config.update("jax_default_matmul_precision", "highest" if workload.dtype == "float32" else None)
        arrays = [jax.device_put(np.asarray(array), self.device) for array in self.load(workload)]
        if workload.dtype == "bfloat16":
            arrays = [array.astype(jax.numpy.bfloat16) for array in arrays]
        step = partial(jax.jit(partial(workload.python, jax.numpy)), *arrays)
        result = step()
        first_rows = np.asarray(result)[: method.FLOAT64_ROWS] if workload.against_float64 else None
        samples = [jax.jit(method.sample)(each) for each in jax.tree.leaves(result)]
        return Prepared(step, [np.asarray(sample).astype(np.float64) for sample in samples], first_rows)

    def wait(self, last: Any) -> None:
        self.jax.block_until_ready(last)
