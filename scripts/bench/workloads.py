"""What a workload is made of. The workloads themselves are in suites/."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]
Formula = Callable[..., Any]

# The largest difference between two results, in relative norm, that counts as agreement.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
ITEM_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2, "int64": 8, "bool": 1}


@dataclass(frozen=True)
class Input:
    shape: Shape
    dtype: str = "float32"
    deviation: float = 1.0
    """Of a float's normal distribution."""
    below: int = 0
    """The bound of an integer's uniform one."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Workload:
    name: str
    given: Sequence[Input | Shape]
    """The inputs, with a bare shape for standard normal values in `dtype`."""
    rhai: str
    """A block in `a`, `b` and `c`, the first of `inputs`, that gives a tensor or an array of them."""
    python: Formula | None = None
    """The same, as a function of NumPy or a module that imitates it, and then of the inputs."""
    torch: Formula | None = None
    """Stands in for `python` where PyTorch has a function of its own."""
    torch_layout: Formula | None = None
    """Rearranges the list of inputs for PyTorch, before anything is timed."""
    rhai_layout: str = ""
    """Statements that do the same for tensorsh, by declaring `a`, `b` or `c` anew."""
    dtype: str = "float32"
    size: str = ""
    """For the title, in place of the first input's shape."""
    peers: tuple[str, ...] = ()
    """Keys of `peers.LIBRARY_OF`."""
    flags: tuple[str, ...] = ()
    """For tensorsh's command line."""
    flops: int = 0
    trains: bool = False
    """The inputs are a batch, its classes and first weights, and the formulas give the logits."""
    against_float64: bool = False
    """It is `a @ b`, and each side's error is measured too."""
    tolerance: float | None = None
    """How far the sides' results may differ, in place of the usual bound for `dtype`."""

    @property
    def inputs(self) -> list[Input]:
        return [each if isinstance(each, Input) else Input(each, self.dtype) for each in self.given]

    @property
    def title(self) -> str:
        return f"{self.name} {self.size or 'x'.join(map(str, self.inputs[0].shape))}"


@dataclass(frozen=True)
class Target:
    """The kind of device, on which sizes and peers depend."""

    on_gpu: bool
    shrink: int = 1

    @property
    def torch_device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    def extent(self, gpu: int, cpu: int | None = None) -> int:
        """By default the CPU gets a quarter. An odd extent stays odd, and an even one even."""
        full = gpu if self.on_gpu else cpu or gpu // 4 & ~1 | gpu & 1
        return max(full // self.shrink, 4) & ~1 | full & 1

    def peers(self, gpu: tuple[str, ...], cpu: tuple[str, ...]) -> tuple[str, ...]:
        return gpu if self.on_gpu else cpu
