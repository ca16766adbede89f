"""Fills torch.compile's cache on disk from several processes, so that the measuring process has only to load from it.

Compiling runs side by side. The timings by which Inductor chooses its kernels take turns, each with the GPU to itself.
"""

import fcntl
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager

import torch
from peers import peer_call, peer_program
from products import configure_libraries
from supervisor import Row
from tensors import TensorSet

CORES_FOR_A_WORKER = 2


class GpuLock:
    """A file lock, so that a worker's death releases it. Its holder may take it again."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_held = False

    @contextmanager
    def held(self) -> Iterator[None]:
        if self.is_held:
            yield
            return
        with open(self.path) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.is_held = True
            try:
                yield
                torch.cuda.synchronize()
            finally:
                self.is_held = False


def prepare_worker(lock_path: str, compile_threads: int) -> None:
    # Imported after the fork, since importing Inductor may start CUDA.
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.select_algorithm import AlgorithmSelectorCache

    config.compile_threads = compile_threads
    lock = GpuLock(lock_path)
    for owner, method in ((AlgorithmSelectorCache, "benchmark"), (benchmarker, "benchmark_gpu")):
        setattr(owner, method, lock.held()(getattr(owner, method)))


def compile_peer(lock_path: str, row: Row) -> str:
    start, workload = time.perf_counter(), row.workload
    try:
        plan = workload.plan()
        configure_libraries(workload.dtype)
        with GpuLock(lock_path).held():
            tensors = TensorSet.for_plan(plan, workload.problem, "cuda")
        peer_call(peer_program(workload, row.variant), workload, tensors.arguments)()
        del tensors
        torch.cuda.empty_cache()  # the other workers share the GPU's memory
    except Exception as error:  # as text, since not all of PyTorch's exceptions can be pickled
        return f"{type(error).__name__}: {error}"
    return f"{time.perf_counter() - start:.0f} s"


def warm_up(rows: Sequence[Row]) -> None:
    """A failure is only printed: the measuring process will try that workload again, and blame its row."""
    cores = os.cpu_count() or 1
    workers = max(min(cores // CORES_FOR_A_WORKER, len(rows)), 1)
    slowest_first = sorted(rows, key=lambda row: row.workload.dtype != "f32")
    with tempfile.NamedTemporaryFile(prefix="evtc-bench-") as lock:
        settings = lock.name, min(cores, 4 * cores // workers)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), prepare_worker, settings) as pool:
            names = {
                pool.submit(compile_peer, lock.name, each): f"{each.workload.name} {each.workload.problem}"
                for each in slowest_first
            }
            for job in as_completed(names):
                print(f"torch.compile of {names[job]}: {job.exception() or job.result()}", file=sys.stderr, flush=True)
