"""Checks and times the contenders on quantised problems."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from measure import PEER_SECONDS
from quantized_cases import PEERS, Case, Goal
from quantized_contenders import Missing, contender_of
from supervisor import Attempt
from tensors import spoil
from timing import Lap, Method, median_call_times_us, set_count
from workload import DEFAULT_VARIANT, variant_options


@dataclass(frozen=True)
class Trial:
    case: Case
    goal: Goal
    variant: str = DEFAULT_VARIANT
    status: str = "pending"  # then ok, unchecked, wrong, skipped or failed
    note: str = ""
    time_us: float | None = None

    @property
    def key(self) -> tuple[Case, str, str]:
        return self.case, self.goal.contender, self.variant


def checked_lap(trial: Trial, device: str) -> tuple[Lap, Trial]:
    contender = contender_of(trial.case, trial.goal.contender, variant_options(trial.variant), device)
    calls = [contender.make() for _ in range(set_count(contender.nbytes))]
    torch.cuda.empty_cache()  # a graph has its own pool, and cannot take from the cache
    lap = Lap(calls)
    if not contender.complaints:
        return lap, replace(trial, status="unchecked")
    spoil(dict(enumerate(lap.last_result if isinstance(lap.last_result, tuple) else [lap.last_result])))
    lap.time_us(1)
    faults = contender.complaints(lap.last_result)
    return lap, replace(trial, status="wrong" if faults else "ok", note="; ".join(faults))


def measure_case(trials: list[Trial], method: Method, device: str) -> Iterator[Trial | Attempt]:
    settled: dict[Lap, Trial] = {}
    for trial in trials:
        yield Attempt([trial], PEER_SECONDS) if trial.goal.contender in PEERS else Attempt([trial])
        try:
            lap, settled_trial = checked_lap(trial, device)
            settled[lap] = settled_trial
        except Missing as reason:
            yield replace(trial, status="skipped", note=str(reason))

    yield Attempt(list(settled.values()))
    times = median_call_times_us(list(settled), method)
    yield from (replace(trial, time_us=times[lap]) for lap, trial in settled.items())


def measure(method: Method, trials: list[Trial]) -> Iterator[Trial | Attempt]:
    torch.cuda.set_stream(torch.cuda.Stream())
    for _, same_case in itertools.groupby(trials, lambda trial: trial.case):
        yield from measure_case(list(same_case), method, "cuda")
