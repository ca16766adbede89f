"""The method of src/runtime/timing.h, for contenders that PyTorch queues."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

MOST_REPLAYS = 1000
ROTATED_BYTES = 512 << 20


@dataclass(frozen=True)
class Method:
    rounds: int
    turn_us: float
    rest_seconds: float


THOROUGH = Method(rounds=11, turn_us=2000, rest_seconds=0.015)
QUICK = Method(rounds=3, turn_us=1000, rest_seconds=0)
# Long kernels meet the power limit within one call, so short ones are comparable only if they are kept at it too.
SUSTAINED = Method(rounds=3, turn_us=50_000, rest_seconds=0)


def set_count(bytes_per_set: int) -> int:
    return min(max(ROTATED_BYTES // bytes_per_set, 3), 12)


class Lap:
    """One call for each set of tensors, as a CUDA graph. The current stream must not be the default one."""

    def __init__(self, calls: Sequence[Callable[[], Any]]) -> None:
        self.calls = calls  # they own memory that the graph uses
        for call in calls:
            call()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        for call in calls[:-1]:
            call()
        self.last_result = calls[-1]()  # each replay writes its tensors again
        self.graph.capture_end()
        self.time_us(1)  # the first replay also uploads the graph

    def replay(self) -> None:
        self.graph.replay()

    def time_us(self, replays: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(replays):
            self.replay()
        end.record()
        end.synchronize()
        return 1000 * float(start.elapsed_time(end))

    def replays_to_fill(self, turn_us: float) -> int:
        replays = 1
        while replays < MOST_REPLAYS and (elapsed_us := self.time_us(replays)) < turn_us:
            replays = min(math.ceil(1.1 * replays * turn_us / max(elapsed_us, 1)), MOST_REPLAYS)
        return replays


def median_call_times_us(laps: Sequence[Lap], method: Method) -> dict[Lap, float]:
    replays = {lap: lap.replays_to_fill(method.turn_us) for lap in laps}
    samples: dict[Lap, list[float]] = {lap: [] for lap in laps}
    shuffler = random.Random(1)
    for _ in range(method.rounds):
        for lap in shuffler.sample(laps, len(laps)):
            time.sleep(method.rest_seconds)
            samples[lap].append(lap.time_us(replays[lap]) / replays[lap] / len(lap.calls))
    return {lap: statistics.median(samples[lap]) for lap in laps}
