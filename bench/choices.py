#!/usr/bin/env python3
"""Times the layers that the back end changes beside plain Inductor, at sizes from tiny to large. Needs the package."""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from assembler import share_pytorchs_assembler
from torch.nn import functional

from evtc.backend import Report, compile_graph

EPILOGUES: dict[str, Callable[..., torch.Tensor]] = {
    "bare": lambda y, c: y,
    "relu": lambda y, c: y.relu(),
    "gelu": lambda y, c: functional.gelu(y),
    "residual": lambda y, c: y + c,
    "logsumexp": lambda y, c: y.float().logsumexp(1),
}
TYPES = {"bf16": torch.bfloat16, "f32": torch.float32, "tf32": torch.float32}
ROWS = (1, 24, 200, 1500, 10000)
WEIGHTS = ((512, 512), (4096, 1024), (1024, 8192), (1001, 1001))  # n and k
# Images, channels, side, filters, window and groups.
CONVOLUTIONS = [(1, 64, 56, 64, 3, 1), (1, 512, 7, 512, 3, 1), (8, 256, 14, 1024, 1, 1), (16, 3, 224, 32, 3, 1)]
CONVOLUTIONS += [(32, 96, 28, 96, 3, 1), (32, 256, 28, 256, 3, 4), (32, 24, 56, 144, 1, 1), (4, 320, 64, 320, 3, 1)]
CONVOLUTIONS += [(64, 240, 28, 240, 5, 240), (32, 32, 112, 32, 3, 32), (32, 128, 56, 128, 3, 32), (8, 96, 64, 12, 3, 1)]
LAYERS, ROUNDS, CALLS_IN_A_ROUND = 4, 21, 8
HEAD_START_CYCLES = 3_000_000
NOISE = {"reduce-overhead": 1.03, "default": 1.1}  # the most by which the same code differs from itself


class Case(NamedTuple):
    sizes: tuple[int, ...]
    type_name: str
    epilogue: str
    is_channels_first: bool


def cases() -> Iterator[Case]:
    """Each size meets each type once, and the epilogues take turns. A convolution's second bf16 is channels first."""
    sizes = [*((m, n, k) for m in ROWS for n, k in WEIGHTS), *CONVOLUTIONS]
    epilogues = itertools.cycle(EPILOGUES)
    kinds = list(enumerate(("bf16", "f32", "bf16", "tf32")))
    return (Case(each, name, next(epilogues), len(each) > 3 and nth == 2) for each in sizes for nth, name in kinds)


def layer_of(case: Case) -> tuple[Callable[..., torch.Tensor], list[torch.Tensor]]:
    dtype, epilogue = TYPES[case.type_name], EPILOGUES[case.epilogue]
    if len(case.sizes) == 3:
        m, n, k = case.sizes
        tensors = [torch.randn(shape, device="cuda", dtype=dtype) for shape in ((m, k), (n, k), (m, n))]
        return lambda x, w, c: epilogue(functional.linear(x, w), c), tensors
    images, channels, side, filters, window, groups = case.sizes
    shapes = (
        (images, channels, side, side),
        (filters, channels // groups, window, window),
        (images, filters, side, side),
    )
    order = torch.contiguous_format if case.is_channels_first else torch.channels_last
    tensors = [torch.randn(shape, device="cuda", dtype=dtype).to(memory_format=order) for shape in shapes]
    return lambda x, w, c: epilogue(functional.conv2d(x, w, padding=window // 2, groups=groups), c), tensors


def allow_tf32(case: Case) -> None:
    for setting in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
        setting.fp32_precision = "tf32" if case.type_name == "tf32" else "ieee"


def compiled(layer: Callable[..., Any], sets: list[list[torch.Tensor]], **settings: Any) -> Callable[[], Any]:
    def model(layer: Callable[..., Any], sets: list[list[torch.Tensor]]) -> list[torch.Tensor]:
        return [layer(*tensors) for tensors in sets]

    # Code of its own, so that a call does not try the guards of every other case.
    function = torch.compile(types.FunctionType(model.__code__.replace(), globals()), dynamic=False, **settings)
    function(layer, sets)
    return lambda: function(layer, sets)


def microseconds(call: Callable[[], Any], in_a_graph: bool) -> float:
    """Of the GPU alone for a graph, which in a real model holds far more than this. Otherwise of the wall's clock."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    torch.cuda._sleep(HEAD_START_CYCLES if in_a_graph else 0)
    start.record()
    for _ in range(CALLS_IN_A_ROUND):
        torch.compiler.cudagraph_mark_step_begin()
        call()
    end.record()
    end.synchronize()
    return 1000 * float(start.elapsed_time(end)) / CALLS_IN_A_ROUND / LAYERS


def work(share: list[Case], all_compiled: Any, gpu: Any, rows: Any) -> None:
    torch.backends.cudnn.benchmark = False
    torch._inductor.config.compile_threads = 1
    pending = []
    try:
        for case in share:
            allow_tf32(case)
            layer, tensors = layer_of(case)
            sets = [[tensor.clone() for tensor in tensors] for _ in range(LAYERS)]
            for tensor in itertools.chain(*sets):
                torch._dynamo.mark_static_address(tensor)
            for mode in ("default", "reduce-overhead"):
                report = Report()
                calls = [compiled(layer, sets, backend=compile_graph, options={"mode": mode, "report": report})]
                is_unaligned = len(case.sizes) == 3 and case.sizes[1] % 8  # evtc moves Inductor's padding of those
                if is_unaligned or any(decision.taken for decision in report.decisions):
                    pending.append((case, mode, report.decisions[0].reason, [*calls, compiled(layer, sets, mode=mode)]))
    finally:
        all_compiled.wait()
    with gpu:
        for case, mode, reason, calls in pending:
            allow_tf32(case)
            rounds = [[microseconds(call, mode != "default") for call in calls] for _ in range(ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            rows.append({**case._asdict(), "mode": mode, "evtc_us": ours, "inductor_us": theirs, "reason": reason})
            time.sleep(0.01)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes that compile")
    parser.add_argument("--json", action="store_true")
    options, everything = parser.parse_args(), list(cases())
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    share_pytorchs_assembler()
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = manager.Barrier(options.jobs), manager.Lock(), manager.list()
        shares = [everything[job :: options.jobs] for job in range(options.jobs)]
        workers = [context.Process(target=work, args=(share, *shared)) for share in shares]
        for step in ("start", "join"):
            for worker in workers:
                getattr(worker, step)()
        rows = sorted(shared[-1], key=lambda row: row["evtc_us"] / row["inductor_us"])
    ratios = [row["evtc_us"] / row["inductor_us"] for row in rows]
    for row, ratio in zip(rows, ratios, strict=True):
        sizes = "x".join(map(str, row["sizes"])) + " NCHW" * row["is_channels_first"]
        problem = f"{sizes:27}{row['type_name']:5}{row['epilogue']:10}{row['mode']:16}"
        times = f"{row['evtc_us']:9.1f}{row['inductor_us']:9.1f}{ratio:6.2f}  {row['reason']}"
        print(json.dumps(row) if options.json else problem + times)
    summary = (
        f"{len(rows)} of {2 * len(everything)} are taken or unaligned. evtc's time over Inductor's: geometric mean"
    )
    print(f"{summary} {statistics.geometric_mean(ratios):.2f}, worst {ratios[-1]:.2f}", file=sys.stderr)
    is_slower = any(ratio > NOISE[row["mode"]] for row, ratio in zip(rows, ratios, strict=True))
    return int(is_slower or any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    sys.exit(main())
