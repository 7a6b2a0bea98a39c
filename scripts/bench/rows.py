"""Measures one workload on every side, one after another, and gathers the figures."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field

import data
import first_result
import method
import numpy as np
import peers
from method import Failure, Measurement
from models import Model
from ours import Script
from programs import Program
from settings import Settings
from workers import Worker
from workloads import ITEM_BYTES, TOLERANCES, Workload

OURS = "tensorsh"


@dataclass
class Row:
    """The maps are by side: tensorsh or a peer."""

    suite: str
    title: str
    dtype: str = "float32"
    flops: int = 0
    least_bytes: int = 0
    launches: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    first_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)
    float64_errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def speed(self) -> float | None:
        """Against the fastest peer."""
        theirs = [seconds for side, seconds in self.seconds.items() if side != OURS]
        return min(theirs) / self.seconds[OURS] if theirs and OURS in self.seconds else None

    def measure(
        self, sides: list[str], measure: Callable[[str], Measurement], tolerance: float | None = None
    ) -> dict[str, Measurement]:
        """By default, the dtype decides how far results may differ."""
        measured = {}
        for side in sides:
            try:
                measured[side] = result = measure(side)
            except Failure as failure:
                self.failures[side] = str(failure)
                continue
            self.seconds[side] = result.seconds
            if side == OURS:
                self.launches = result.launches
            if result.first_seconds:
                self.first_seconds[side] = result.first_seconds
            if result.peak_bytes:
                self.peak_bytes[side] = result.peak_bytes
            if side != OURS and OURS in measured:
                pairs = zip(measured[OURS].samples, result.samples, strict=True)
                self.differences[side] = difference = max(method.relative_error(*pair) for pair in pairs)
                if difference > (tolerance or TOLERANCES[self.dtype]):
                    self.failures[side] = f"differs from tensorsh by {difference:.1e}"
        return measured


def chosen_peers(workload: Workload, workers: dict[str, Worker]) -> list[str]:
    return [peer for peer in workload.peers if peers.LIBRARY_OF[peer] in workers]


def workload_row(suite: str, script: Script, workers: dict[str, Worker], settings: Settings) -> Row:
    workload = script.workload

    def measure(side: str) -> Measurement:
        return script.measure() if side == OURS else workers[peers.LIBRARY_OF[side]].measure(side, workload)

    row = Row(suite, workload.title, workload.dtype, workload.flops)
    measured = row.measure([OURS, *chosen_peers(workload, workers)], measure, workload.tolerance)
    if ours := measured.get(OURS):
        row.least_bytes = ours.result_size * ITEM_BYTES[workload.dtype]
        row.least_bytes += sum(spec.size * ITEM_BYTES[spec.dtype] for spec in workload.inputs)
    if workload.against_float64:
        a, b = (np.load(path, mmap_mode="r") for path in data.paths(settings.folder, workload))
        exact = a[: method.FLOAT64_ROWS].astype(np.float64) @ b.astype(np.float64)
        for side, result in measured.items():
            row.float64_errors[side] = method.relative_error(result.first_rows, exact)
    if workload.trains and not settings.target.on_gpu and "torch" in measured:
        with closing(Worker("torch", settings)) as fresh, suppress(Failure):
            if growth := fresh.call("resident_growth", "torch", workload):
                row.peak_bytes["torch"] = growth
    return row


def first_result_row(libraries: list[str], settings: Settings) -> Row:
    row = Row("main", first_result.NAME)
    row.measure([OURS, *libraries], lambda side: first_result.measure(side, settings))
    return row


def program_row(suite: str, program: Program | Model, libraries: list[str], settings: Settings) -> Row:
    row = Row(suite, program.title)
    row.measure([OURS, *libraries], lambda side: program.measure(side, settings), program.tolerance)
    return row


def copy_bytes_per_second(copy: Workload, workers: dict[str, Worker]) -> float | None:
    """The best rate that a peer reaches, counting what is read and what is written."""
    times = []
    for peer in chosen_peers(copy, workers):
        with suppress(Failure):
            times.append(workers[peer].measure(peer, copy).seconds)
    return 2 * copy.inputs[0].size * ITEM_BYTES[copy.dtype] / min(times) if times else None
