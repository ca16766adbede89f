"""The quantised problems, who contends on each, and their targets."""

from dataclasses import dataclass
from typing import NamedTuple

PEERS = ("bare", "read", "humming", "cublaslt")


class Goal(NamedTuple):
    contender: str
    baseline: str = "bare"
    target: float | None = None  # the most time that it may take over the baseline's


@dataclass(frozen=True)
class Case:
    kind: str
    m: int
    n: int
    k: int
    goals: tuple[Goal, ...]
    experts: int = 0

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.m}x{self.n}x{self.k}{f'-of-{self.experts}' if self.experts else ''}"


def _weights_only(m: int, n: int, k: int, target: float) -> Case:
    others = (Goal(name, "int4", 1.1) for name in ("int4-zeros", "mxfp4", "nvfp4"))
    i8 = Goal("i8", target=0.56 if m == 16 else None)
    return Case("weights", m, n, k, (Goal("bare"), Goal("humming"), Goal("int4", target=target), *others, i8))


def _fp8(m: int, n: int, k: int, target: float) -> Case:
    return Case("fp8", m, n, k, (Goal("bare"), Goal("cublaslt"), Goal("evtc", target=target)))


ROWS = (1, 16, 64, 256, 2048)
INT4_TARGETS = {(28672, 4096): (0.29, 0.30, 0.42, 0.85, 1.00), (4096, 14336): (0.33, 0.35, 0.46, 0.86, 1.02)}
CASES = (
    *(
        _weights_only(m, n, k, target)
        for (n, k), targets in INT4_TARGETS.items()
        for m, target in zip(ROWS, targets, strict=True)
    ),
    _fp8(4096, 7168, 16384, 0.97),
    _fp8(4096, 4096, 7168, 0.97),
    _fp8(4096, 24576, 1536, 0.98),
    _fp8(64, 7168, 16384, 0.93),
    Case("fp8-groups", 32768, 4096, 7168, (Goal("bare"), Goal("evtc", target=1.02)), experts=8),
    Case("fp8-swiglu", 32768, 4096, 7168, (Goal("bare"), Goal("evtc", target=1.10)), experts=8),
    *(
        Case("gpt-oss", 32, 2880, 2880, (Goal("read", "read"), Goal("evtc", "read", 1.25)), count)
        for count in (32, 128)
    ),
)
