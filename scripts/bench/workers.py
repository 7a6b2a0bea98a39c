"""Runs the peers in processes of their own, so that they compile side by side and a crash stays there."""

import multiprocessing
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import peers
import suites
from method import TIMEOUT_SECONDS, Failure, Measurement
from peers.library import Library
from peers.with_jax import Jax
from peers.with_numpy import NumPy
from peers.with_torch import Torch
from settings import Settings
from workloads import Workload

OPENERS: dict[str, Callable[[Settings], Library]] = {"numpy": NumPy, "torch": Torch, "jax": Jax}


def described(error: Exception) -> Failure:
    return Failure(f"{type(error).__name__}: {error}\n{traceback.format_exc()}")


def serve(connection: Connection, name: str, settings: Settings) -> None:
    warnings.simplefilter("ignore")
    # Lambdas cannot be sent, so a workload is asked for by its title.
    workloads = suites.by_title(settings.target)
    try:
        library = OPENERS[name](settings)
    except Exception as error:
        connection.send(described(error))
        return
    connection.send(None)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            action, peer, title = connection.recv()
            try:
                arguments = (peer, workloads[title]) if title else ()
                connection.send(getattr(library, action)(*arguments))
            except Exception as error:
                connection.send(described(error))


class Worker:
    """A process that holds one library. It starts when it is first needed, and again after it is lost."""

    def __init__(self, library: str, settings: Settings) -> None:
        self.library, self.settings = library, settings
        self.process: BaseProcess | None = None
        self.cannot_start: Failure | None = None

    def start(self) -> None:
        if self.process or self.cannot_start:
            return
        context = multiprocessing.get_context("spawn")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, self.library, self.settings))
        self.process.start()
        far_end.close()
        self.cannot_start = self.reply()

    def call(self, action: str, peer: str = "", workload: Workload | None = None) -> Any:
        """Calls the library's method of that name."""
        self.start()
        if self.cannot_start:
            raise self.cannot_start
        with suppress(OSError):
            self.connection.send((action, peer, workload and workload.title))
        reply = self.reply()
        if isinstance(reply, Failure):
            # Such an error can leave the context unusable for every later workload.
            if "CUDA error" in str(reply) or "CUDA_ERROR" in str(reply):
                self.close()
            raise reply
        return reply

    def measure(self, peer: str, workload: Workload) -> Measurement:
        measurement: Measurement = self.call("measure", peer, workload)
        return measurement

    def reply(self) -> Any:
        try:
            if self.connection.poll(TIMEOUT_SECONDS):
                return self.connection.recv()
            reason = "timed out"
        except (EOFError, OSError):
            reason = "its process died"
        self.close()
        return Failure(reason)

    def close(self) -> None:
        if self.process:
            # A library that exits by itself removes its files from /dev/shm.
            self.connection.close()
            self.process.join(2)
            self.process.kill()
            self.process.join()
            self.process = None


def warm_up(timers: dict[str, Worker], workloads: list[Workload], settings: Settings) -> None:
    """Starts the workers that will be timed, while others fill the compilers' caches on disk."""
    queues = {
        peer: [workload for workload in workloads if peer in workload.peers]
        for peer in peers.COMPILING
        if peers.LIBRARY_OF[peer] in timers
    }

    def drain(peer: str) -> None:
        with closing(Worker(peers.LIBRARY_OF[peer], settings)) as worker, suppress(IndexError):
            while True:
                # The timed run meets the same failure, and reports it.
                with suppress(Failure):
                    worker.call("fill_caches", peer, queues[peer].pop())

    def start(timer: Worker) -> None:
        timer.start()
        if timer.library == "torch" and compiles_torch:
            with suppress(Failure):
                timer.call("start_compiler")

    compiles_torch = bool(queues.get("torch.compile"))
    share = (settings.jobs - 1) // max(1, sum(map(bool, queues.values())))
    # A worker takes about as long to start as three workloads take to compile.
    helpers = [peer for peer, queue in queues.items() for _ in range(min(share, len(queue) // 3))]
    with ThreadPoolExecutor(len(helpers) + len(timers) + 1) as threads:
        tasks = [threads.submit(drain, peer) for peer in helpers]
        for task in tasks + [threads.submit(start, timer) for timer in timers.values()]:
            task.result()
