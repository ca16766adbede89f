#!/usr/bin/env python3
"""Times whole models under torch.compile, with and without evtc. Needs the package evtc, torchvision and transformers.

bench/models.py
bench/models.py gpt2 --contender evtc --profile --report
bench/models.py --toy --device cpu --force --contender evtc-default
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from assembler import share_pytorchs_assembler
from models_under_test import MODELS, Size

# Whether evtc is the back end, and the mode.
CONTENDERS = {
    "max-autotune": (False, "max-autotune"),
    "reduce-overhead": (False, "reduce-overhead"),
    "default": (False, "default"),
    "evtc": (True, "max-autotune"),
    "evtc-reduce-overhead": (True, "reduce-overhead"),
    "evtc-default": (True, "default"),
}
CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "EVTC_CACHE_DIR", "CUDA_CACHE_PATH")
COMPARED_STEPS = {"resnet50": 4, "gpt2": 50}  # a CUDA graph is replayed from the third on
TOLERANCES = {"resnet50": 0.02, "gpt2": 0.01}
ROUNDS, STEPS_IN_A_ROUND, KERNELS_LISTED = 7, 10, 40


class Contender:
    """Lives in a process of its own, so that it shares no cache and no compiled code with another."""

    current: "Contender"

    def __init__(self, name: str, model: str, options: argparse.Namespace) -> None:
        torch.backends.cudnn.benchmark = True
        self._name, self._options = name, options
        self._report: object = None
        self._step = MODELS[model](self._compile, Size(options.device, options.toy, options.dropout))

    def _compile(self, function: Any) -> Any:
        if self._name == "eager":
            return function
        uses_evtc, mode = CONTENDERS[self._name]
        if not uses_evtc:
            return torch.compile(function, mode=mode, fullgraph=True)
        from evtc.backend import Report, compile_graph

        self._report = Report() if self._options.report else None
        options = {"mode": mode, "force": self._options.force, "report": self._report}
        return torch.compile(function, backend=compile_graph, options=options, fullgraph=True)

    def _timed(self, steps: int) -> tuple[float, torch.Tensor]:
        synchronize = torch.get_device_module(self._options.device).synchronize
        synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            torch.compiler.cudagraph_mark_step_begin()
            result = self._step()
        synchronize()
        return (time.perf_counter() - start) / steps, result.float().cpu()

    def start(self, steps: int) -> tuple[float, list[Any]]:
        """The seconds that the first step took, and every step's result."""
        seconds, results = zip(*(self._timed(1) for _ in range(steps)), strict=True)
        return seconds[0], [result.numpy() for result in results]

    def step_seconds(self) -> float:
        return self._timed(STEPS_IN_A_ROUND)[0]

    def report(self) -> str:
        return str(self._report or "")

    def profile(self) -> str:
        with torch.profiler.profile() as profiler:
            self._timed(STEPS_IN_A_ROUND)
        events = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        events = sorted((event for event in events if not event.is_user_annotation), key=lambda e: e.time_range.start)
        times: dict[str, list[float]] = {}
        for event in events:
            times.setdefault(event.name, []).append(event.time_range.elapsed_us())
        lines = [f"{'µs a step':>10} {'calls':>6}  kernel"]
        for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))[:KERNELS_LISTED]:
            calls = len(each) // STEPS_IN_A_ROUND
            lines.append(f"{sum(each) / STEPS_IN_A_ROUND:10.0f} {calls:6}  {name[:100]}")
            if name.startswith("evt_") and calls:  # evtc's kernels share a few names, so each call is listed, in order
                lines.append(" " * 19 + " ".join(f"{statistics.median(each[i::calls]):.0f}" for i in range(calls)))
        return "\n".join(lines)


def create(name: str, model: str, options: argparse.Namespace) -> None:
    Contender.current = Contender(name, model, options)


def invoke(method: str, *arguments: Any) -> Any:
    return getattr(Contender.current, method)(*arguments)


def deviation(results: list[Any], reference: list[Any]) -> float:
    """The largest difference in any step, as a share of that step's largest value. NaN counts as infinite."""
    shares = [
        float(abs(ours - theirs).max() / abs(theirs).max()) for ours, theirs in zip(results, reference, strict=True)
    ]
    return max(share if share == share else float("inf") for share in shares)


def measure(model: str, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Contenders compile one after another, and then take turns."""
    rows: dict[str, dict[str, Any]] = {}
    workers, results = {}, {}
    with contextlib.ExitStack() as stack:
        for name in dict.fromkeys(["eager", *options.contender]):
            if not options.warm:
                folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                os.environ.update({variable: f"{folder}/{variable.lower()}" for variable in CACHE_VARIABLES})
            worker = workers[name] = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            worker.submit(create, name, model, options).result()
            seconds, results[name] = worker.submit(invoke, "start", COMPARED_STEPS[model]).result()
            difference = deviation(results[name], results["eager"])
            rows[name] = {"first_call_s": seconds, "deviation": difference, "ok": difference <= TOLERANCES[model]}
            if model == "gpt2":
                rows[name]["losses"] = [float(loss) for loss in results[name]]
            print(f"{model}: {name}: first call {seconds:.1f} s, deviation {difference:.1e}", file=sys.stderr)
        rounds = [[each.submit(invoke, "step_seconds").result() for each in workers.values()] for _ in range(ROUNDS)]
        for (name, worker), times in zip(workers.items(), zip(*rounds, strict=True), strict=True):
            rows[name]["step_ms"] = 1e3 * statistics.median(times)
            for extra in ("report", "profile"):
                if getattr(options, extra) and name != "eager":
                    rows[name][extra] = worker.submit(invoke, extra).result()
    return rows


def print_rows(model: str, rows: dict[str, dict[str, Any]]) -> None:
    baseline = "max-autotune" if "max-autotune" in rows else "eager"
    for name, row in rows.items():
        for text in filter(None, (row.get("report"), row.get("profile"))):
            print(f"{model}, {name}:\n{text}\n")
    print(f"{model:22}{'first call, s':>14}{'step, ms':>10}{'speed':>8}{'deviation':>11}   (speed 1 is {baseline}'s)")
    for name, row in rows.items():
        speed = rows[baseline]["step_ms"] / row["step_ms"]
        losses = f"loss {row['losses'][0]:.4f} to {row['losses'][-1]:.4f}" if "losses" in row else ""
        figures = f"{row['first_call_s']:14.1f}{row['step_ms']:10.2f}{speed:8.3f}{row['deviation']:11.1e}"
        print(f"{name:22}{figures}   {'ok' if row['ok'] else 'WRONG'}  {losses}".rstrip(), flush=True)


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"{' or '.join(MODELS)}; by default both")
    parser.add_argument("--contender", action="append", choices=CONTENDERS, help="by default evtc and max-autotune")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--dropout", type=float, default=0.0, help="of GPT-2; contenders then draw different masks")
    parser.add_argument("--toy", action="store_true", help="tiny models, to try the script")
    parser.add_argument("--force", action="store_true", help="have evtc take every product")
    parser.add_argument("--warm", action="store_true", help="use your caches, not empty ones")
    parser.add_argument("--report", action="store_true", help="print what evtc fused")
    parser.add_argument("--profile", action="store_true", help="print the time of each kernel")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each model")
    options = parser.parse_args(arguments)
    options.contender = options.contender or ["evtc", "max-autotune"]
    if not set(options.models) <= set(MODELS):
        parser.error(f"the models are {' and '.join(MODELS)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return options


def main() -> int:
    options, agree = parse_options(), True
    share_pytorchs_assembler()
    for model in options.models or MODELS:
        rows = measure(model, options)
        agree &= all(row["ok"] for row in rows.values())
        if options.json:
            device = torch.cuda.get_device_name() if options.device == "cuda" else "cpu"
            print(json.dumps({"model": model, "device": device, "torch": torch.__version__, "contenders": rows}))
        else:
            print_rows(model, rows)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
