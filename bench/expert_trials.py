"""Checks, weighs and times the contenders on layers of experts."""

import itertools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from expert_layers import Layer, batch_of, complaints, parameters_of, program_of, reference, route, step
from supervisor import Attempt
from tensors import spoil
from timing import Lap, Method, median_call_times_us

BATCHES = 3  # each routed differently, so that a few tokens do not find their experts in the L2 cache
WARM_UP_WORKERS = 6  # they share the GPU's memory
WARM_UP_SECONDS = 300


@dataclass(frozen=True)
class Trial:
    layer: Layer
    trains: bool
    contender: str
    status: str = "pending"  # then ok, wrong or failed
    note: str = ""
    time_us: float | None = None
    peak_bytes: int | None = None

    @property
    def case(self) -> tuple[Layer, bool]:
        return self.layer, self.trains

    @property
    def key(self) -> tuple[Layer, bool, str]:
        return *self.case, self.contender


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that a call holds beyond its inputs: workspace, what is saved for the backward pass, and results."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]  # without the allocator's rounding
    call()
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)


def unrepeatable(lap: Lap, repeats: int) -> list[str]:
    first = {name: result.view(torch.int16).clone() for name, result in lap.last_result.items()}
    for repeat in range(1, repeats + 1):
        lap.time_us(1)
        if changed := [name for name in first if not torch.equal(lap.last_result[name].view(torch.int16), first[name])]:
            return [f"repeat {repeat} gives other bits for {', '.join(changed)}"]
    return []


def measure_case(trials: list[Trial], method: Method, repeats: int, device: str) -> Iterator[Trial | Attempt]:
    """A graph is captured under one routing, and is checked and timed under another."""
    yield Attempt(trials)
    layer, trains = trials[0].case
    torch.manual_seed(0)
    parameters = parameters_of(layer, device)
    batches = [parameters | batch_of(layer, device) for _ in range(BATCHES)]
    for number, batch in enumerate(batches):
        route(layer, batch, number)
    expected = reference(layer, batches[-1], trains)

    settled: dict[Lap, Trial] = {}
    for trial in trials:
        yield Attempt([trial])
        program = program_of(trial.contender)
        calls = [partial(step, program, layer, batch, trains) for batch in batches]
        torch.cuda.empty_cache()  # a graph has its own pool, and cannot take from the cache
        route(layer, batches[-1], BATCHES)
        lap = Lap(calls)
        route(layer, batches[-1], BATCHES - 1)
        spoil(lap.last_result)
        lap.time_us(1)
        faults = complaints(expected, lap.last_result)
        if trial.contender == "evtc":  # PyTorch promises no fixed order for a gather's gradient
            faults += unrepeatable(lap, repeats)
        status = "wrong" if faults else "ok"
        settled[lap] = replace(trial, status=status, note="; ".join(faults), peak_bytes=peak_bytes(calls[-1]))

    yield Attempt(trials)
    times = median_call_times_us(list(settled), method)
    yield from (replace(trial, time_us=times[lap]) for lap, trial in settled.items())


def measure(method: Method, repeats: int, trials: list[Trial]) -> Iterator[Trial | Attempt]:
    torch.cuda.set_stream(torch.cuda.Stream())
    for _, same_case in itertools.groupby(trials, lambda trial: trial.case):
        yield from measure_case(list(same_case), method, repeats, "cuda")
        torch.cuda.empty_cache()


def run_once(trial: Trial, device: str) -> None:
    x = parameters_of(trial.layer, device) | batch_of(trial.layer, device)
    route(trial.layer, x, 0)
    step(program_of(trial.contender), trial.layer, x, trial.trains)


def compile_in_worker(device: str, trial: Trial) -> str:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers are the parallelism
    try:
        run_once(trial, device)
    except Exception as error:  # as text, since not all of PyTorch's exceptions can be pickled
        return f"{trial.contender} on {trial.layer.name}: {type(error).__name__}: {error}"
    finally:
        torch.cuda.empty_cache()
    return ""


def warm_up(trials: Sequence[Trial], device: str) -> None:
    """Fills the caches on disk from several processes. A failure is only printed: the measuring process retries."""
    compiled, start = [trial for trial in trials if trial.contender != "eager"], time.monotonic()
    with multiprocessing.get_context("fork").Pool(min(WARM_UP_WORKERS, os.cpu_count() or 1)) as pool:
        failures = pool.imap_unordered(partial(compile_in_worker, device), compiled)
        try:
            for _ in compiled:
                if failure := failures.next(max(start + WARM_UP_SECONDS - time.monotonic(), 0)):
                    print(failure, file=sys.stderr)
        except multiprocessing.TimeoutError:
            print("compiling ahead did not finish", file=sys.stderr)
    print(f"compiling took {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
