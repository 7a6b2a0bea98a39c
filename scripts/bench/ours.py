"""Runs the workloads in tensorsh, each as a script in a process of its own."""

import json
import select
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import data
import method
import numpy as np
from method import Failure, Measurement
from settings import Settings
from workloads import Workload

HERE = Path(__file__).resolve().parent


def quoted(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)


def script(workload: Workload, settings: Settings, folder: Path) -> str:
    job = {
        "folder": folder,
        "seconds": settings.seconds,
        "warm_up_runs": method.WARM_UP_RUNS,
        "warm_up_seconds": method.WARM_UP_SECONDS,
        "checked_after_steps": method.CHECKED_AFTER_STEPS,
        "stride": method.STRIDE,
        "sampled_above": method.SAMPLED_ABOVE,
        "float64_rows": method.FLOAT64_ROWS if workload.against_float64 else 0,
    }
    files = zip(data.paths(settings.folder, workload), workload.inputs, strict=True)
    inputs = [f"bench::input({quoted(path)}, {quoted(spec.dtype)})" for path, spec in files]
    call = "training(result, b, " if workload.trains else "formula(result, "
    lines = [
        f"import {quoted(HERE / 'measure')} as bench;",
        f"let inputs = [{', '.join(inputs)}];",
        *(f"let {name} = inputs[{position}];" for position, name in enumerate("abc"[: len(inputs)])),
        workload.rhai_layout,
        f"let result = {{ {workload.rhai} }};",
        f"bench::{call}#{quoted(job)});",
    ]
    return "\n".join(lines)


class Script:
    """A process that loads, compiles and saves its results at once, and then idles until it is timed."""

    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.workload, self.on_gpu = workload, settings.target.on_gpu
        self.folder = Path(tempfile.mkdtemp(dir=settings.folder))
        self.first_line = ""
        path = self.folder / "workload.rhai"
        path.write_text(script(workload, settings, self.folder), encoding="utf-8")
        with (self.folder / "errors").open("w") as errors:
            command = [*settings.command, *workload.flags, str(path)]
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            )

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        if select.select([self.process.stdout], [], [], method.TIMEOUT_SECONDS)[0]:
            self.first_line = self.process.stdout.readline()
        else:
            self.process.kill()

    def measure(self) -> Measurement:
        resident = method.peak_resident_bytes(self.process.pid)
        try:
            second_line = self.process.communicate(timeout=method.TIMEOUT_SECONDS)[0]
        except subprocess.TimeoutExpired:
            self.close()
            raise Failure("timed out") from None
        if status := self.process.returncode:
            raise Failure(f"exit status {status}: {(self.folder / 'errors').read_text()}")
        try:
            figures = json.loads(self.first_line) | json.loads(second_line)
        except ValueError:
            raise Failure(f"unexpected output: {self.first_line}{second_line}") from None
        return Measurement(
            figures["seconds"],
            [np.load(self.folder / f"{position}.npy") for position in range(figures["results"])],
            np.load(self.folder / "rows.npy") if self.workload.against_float64 else None,
            figures["peak_bytes"] if self.on_gpu else resident,
            figures["launches"],
            figures["result_size"],
        )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def ready_scripts(workloads: list[Workload], settings: Settings) -> Generator[Script]:
    """Starting up takes longer than being timed, so a batch starts together, while nothing is timed.

    A formula runs only once by then, which is too soon for the tuner to time anything on a busy device.
    """
    for start in range(0, len(workloads), settings.jobs):
        with ExitStack() as stack:
            batch = workloads[start : start + settings.jobs]
            scripts = [stack.enter_context(closing(Script(workload, settings))) for workload in batch]
            for each in scripts:
                each.wait_until_ready()
            yield from scripts
