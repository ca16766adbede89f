"""What a quantised layer costs beside its time: compilations as m changes, memory that it keeps, and workspace."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from expert_trials import peak_bytes
from quantized_cases import ROWS
from quantized_weights import WEIGHTS
from supervisor import Attempt
from workload import variant_options

MOST_ROWS = 16384
SWEPT_SHAPE, WEIGHED_SHAPE = (6144, 4096), (28672, 4096)  # one is quick at every m; the other dwarfs a page
WEIGHED_LAYERS = 4
LEAST_COMPILE_SECONDS = 0.02
SWEEP_SECONDS = 600
MOST = {"compiles": 8, "compile_seconds": 2.0, "kept": 1.05, "workspace": 0.9}


@dataclass(frozen=True)
class Costs:
    weights: str
    status: str = "pending"  # then ok or failed
    note: str = ""
    compiles: int = 0
    compile_seconds: float = 0  # the longest
    kept: float = 0  # this and the workspace are multiples of the checkpoint's bytes
    workspace: float = 0

    @property
    def key(self) -> str:
        return self.weights

    @property
    def missed(self) -> list[str]:
        return [name for name, most in MOST.items() if getattr(self, name) > most]


def compile_times(call: Callable[[int], object], rows: Iterable[int], cache: Path) -> tuple[int, float]:
    """The entries that calls add to an empty cache, and the time of the slowest call that added any."""

    def entries() -> int:
        return sum(path.is_file() for path in cache.rglob("*"))

    count, longest = 0, 0.0
    for m in rows:
        start = time.perf_counter()
        call(m)
        if (seconds := time.perf_counter() - start) > LEAST_COMPILE_SECONDS and entries() > count:
            count, longest = entries(), max(longest, seconds)
    return entries(), longest


def held_bytes() -> int:
    """What PyTorch was asked for, and all that does not come from it, such as what a prepared plan keeps."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    asked = torch.cuda.memory_stats()["requested_bytes.all.current"]
    return int(total - free - torch.cuda.memory_reserved() + asked)


def costs_of(weights: str, device: str) -> Costs:
    options = variant_options()
    layer = WEIGHTS[weights](SWEPT_SHAPE, device).layer(options)
    x = torch.randn(MOST_ROWS, layer.in_features, dtype=torch.bfloat16, device=device)
    with tempfile.TemporaryDirectory(prefix="evtc-bench-") as cache:
        os.environ["EVTC_CACHE_DIR"] = cache
        compiles, seconds = compile_times(lambda m: layer(x[:m]), range(1, MOST_ROWS + 1), Path(cache))

        checkpoint, layers, held = WEIGHTS[weights](WEIGHED_SHAPE, device), [], []
        for _ in range(1 + WEIGHED_LAYERS):  # the first also loads the kernels
            layers.append(checkpoint.layer(options))
            peaks = [peak_bytes(partial(layers[-1], x[:m])) - 2 * m * WEIGHED_SHAPE[0] for m in ROWS]
            held.append(held_bytes())
    kept = (held[-1] - held[0]) / WEIGHED_LAYERS
    return Costs(weights, "ok", "", compiles, seconds, kept / checkpoint.nbytes, max(peaks) / checkpoint.nbytes)


def measure(rows: list[Costs]) -> Iterator[Costs | Attempt]:
    for row in rows:
        yield Attempt([row], SWEEP_SECONDS)
        yield costs_of(row.weights, "cuda")
