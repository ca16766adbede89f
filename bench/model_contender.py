"""One model under one compiler, in a process of its own, so that it shares no cache and no code with another."""

import contextlib
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
from models_under_test import MODELS, TRAINING_STEPS, Setting

# Whether evtc is the back end, and the mode. Eager mode and Liger's kernels are not compiled.
COMPILERS = {
    "max-autotune": (False, "max-autotune"),
    "reduce-overhead": (False, "reduce-overhead"),
    "default": (False, "default"),
    "evtc": (True, "max-autotune"),
    "evtc-reduce-overhead": (True, "reduce-overhead"),
    "evtc-default": (True, "default"),
}
CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "EVTC_CACHE_DIR", "CUDA_CACHE_PATH")
KERNELS_LISTED = 40
SECONDS_TO_EXIT = 5


@dataclass(frozen=True)
class Trial:
    model: str
    contender: str
    setting: Setting
    force: bool = False
    reports: bool = False


class Contender:
    def __init__(self, trial: Trial) -> None:
        torch.backends.cudnn.benchmark = True
        self._trial, self._is_on_a_gpu = trial, trial.setting.device == "cuda"
        self._report: object = None
        self._module, function, batches, self._rate = MODELS[trial.model].build(trial.setting)
        self._function, self._batches = self._compiled(function), itertools.cycle(batches)
        self._optimizer = torch.optim.AdamW(self._module.parameters(), fused=True)

    def _compiled(self, function: Any) -> Any:
        if self._trial.contender not in COMPILERS:
            return function
        uses_evtc, mode = COMPILERS[self._trial.contender]
        if not uses_evtc:
            return torch.compile(function, mode=mode, fullgraph=True)
        from evtc.backend import Report, compile_graph

        self._report = Report() if self._trial.reports else None
        options = {"mode": mode, "force": self._trial.force, "report": self._report}
        return torch.compile(function, backend=compile_graph, options=options, fullgraph=True)

    def _timed(self, steps: int) -> tuple[float, torch.Tensor]:
        synchronize = torch.get_device_module(self._trial.setting.device).synchronize
        synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            torch.compiler.cudagraph_mark_step_begin()
            self._optimizer.zero_grad()
            with torch.set_grad_enabled(self._trial.setting.trains):
                result = self._function(*next(self._batches))
            if result.requires_grad:
                result.backward()
        synchronize()
        return (time.perf_counter() - start) / steps, result.detach().float().cpu()

    def _update(self, step: int) -> None:
        """With no warm-up, a wide model's loss jumps about, and a last bit of one weight soon moves it by a tenth."""
        self._optimizer.param_groups[0]["lr"] = self._rate * (step + 1) / TRAINING_STEPS
        self._optimizer.step()

    def start(self, steps: int) -> tuple[float, int | None, list[Any]]:
        """The seconds of the first step, the most bytes that a later one holds, and every step's result."""
        seconds, results = [], []
        for step in range(steps):
            if step == 1 and self._is_on_a_gpu:  # tuning is over, and no CUDA graph is recorded yet
                torch.cuda.reset_peak_memory_stats()
            elapsed, result = self._timed(1)
            self._update(step)
            seconds.append(elapsed)
            results.append(result.numpy())
        peak = torch.cuda.max_memory_allocated() if self._is_on_a_gpu else None
        self._optimizer.state.clear()  # other processes need the memory
        torch.cuda.empty_cache()
        return seconds[0], peak, results

    def step_seconds(self, steps: int) -> float:
        return self._timed(steps)[0]

    def report(self) -> str:
        return str(self._report or "")

    def profile(self, steps: int) -> str:
        with torch.profiler.profile() as profiler:
            self._timed(steps)
        events = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        events = sorted((event for event in events if not event.is_user_annotation), key=lambda e: e.time_range.start)
        times: dict[str, list[float]] = {}
        busy_until = 0.0  # a kernel that starts early waits for the one before, and that time is not its own
        for event in events:
            start, end = max(event.time_range.start, busy_until), max(event.time_range.end, busy_until)
            times.setdefault(event.name, []).append(end - start)
            busy_until = end
        lines = [f"{'µs a step':>10} {'calls':>6}  kernel"]
        for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))[:KERNELS_LISTED]:
            calls = len(each) // steps
            lines.append(f"{sum(each) / steps:10.0f} {calls:6}  {name[:100]}")
            if name.startswith("evt_") and calls:  # evtc's kernels share a few names, so each call is listed, in order
                lines.append(" " * 19 + " ".join(f"{statistics.median(each[i::calls]):.0f}" for i in range(calls)))
        return "\n".join(lines)


class Failure(Exception):
    """Why a contender has no answer."""


def _serve(trial: Trial, caches: str | None, pipe: Connection) -> None:
    if caches:
        os.environ.update({variable: f"{caches}/{variable.lower()}" for variable in CACHE_VARIABLES})
    try:
        contender = Contender(trial)
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(contender, method)(*arguments))
    except EOFError:
        return
    except Exception as error:
        traceback.print_exc()
        pipe.send(Failure(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"))


class Remote:
    """A Contender in another process, which starts building it at once. Each answer may take `limit` seconds."""

    def __init__(self, trial: Trial, is_warm: bool, limit: float) -> None:
        self._limit, self._caches = limit, tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(trial, None if is_warm else self._caches.name, theirs))
        self._process.start()
        theirs.close()

    def answer(self) -> Any:
        """The first says that the model is built."""
        try:
            is_there = self._pipe.poll(self._limit)
            answer = self._pipe.recv() if is_there else Failure(f"no answer within {self._limit:g} s")
        except (EOFError, ConnectionError):
            self._process.join()
            answer = Failure(f"its process ended with status {self._process.exitcode}")
        if isinstance(answer, Failure):
            self._process.kill()
            self.close()
            raise answer
        return answer

    def call(self, method: str, *arguments: Any) -> Any:
        with contextlib.suppress(ConnectionError):  # the answer says what became of it
            self._pipe.send((method, arguments))
        return self.answer()

    def close(self) -> None:
        self._pipe.close()  # which asks it to exit; killed, it would leak its semaphores
        self._process.join(SECONDS_TO_EXIT)
        self._process.kill()
        self._process.join()
        self._caches.cleanup()
