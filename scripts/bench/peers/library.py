"""What the benchmark asks of a library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import data
import method
import numpy as np
from settings import Settings
from workloads import Workload


@dataclass(frozen=True)
class Prepared:
    """A workload that is on the device, and has run."""

    step: Callable[[], Any]
    samples: list[Any]
    first_rows: Any = None
    peak_bytes: int | None = None


class Library(ABC):
    def __init__(self, settings: Settings) -> None:
        self.settings, self.on_gpu = settings, settings.target.on_gpu

    @abstractmethod
    def prepare(self, peer: str, workload: Workload) -> Prepared: ...

    @abstractmethod
    def wait(self, last: Any) -> None:
        """Returns once the device has computed what the last step gave."""

    def load(self, workload: Workload) -> list[Any]:
        # A mapping saves a copy on the way to a GPU, but the CPU should compute on ordinary memory.
        paths = data.paths(self.settings.folder, workload)
        return [np.load(path, mmap_mode="c" if self.on_gpu else None) for path in paths]

    def measure(self, peer: str, workload: Workload) -> method.Measurement:
        prepared = self.prepare(peer, workload)
        seconds = method.median_seconds(prepared.step, self.wait, self.settings.seconds)
        return method.Measurement(seconds, prepared.samples, prepared.first_rows, prepared.peak_bytes)

    def fill_caches(self, peer: str, workload: Workload) -> None:
        self.prepare(peer, workload)
