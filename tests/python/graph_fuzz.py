#!/usr/bin/env python3
"""Compiles random PyTorch functions with the back end, compares them with eager mode, and shrinks those that differ."""

import argparse
import collections
import contextlib
import multiprocessing
import os
import sys
import warnings
from dataclasses import replace
from functools import partial

import pytest
from backend_helpers import compiled, torch, without_code_generation
from graph_author import Author
from graph_case import Case, names_in
from graph_faults import FAULTS
from graph_judge import fault_of

import evtc.backend

EXPECTED_REFUSALS = ("computed twice", "alpha is 0", "window has a dynamic size")
MOST_EXCUSED = 0.05  # more cases that plain Inductor fails too mean that the fuzzer is broken


@contextlib.contextmanager
def tf32(is_allowed):
    settings = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting, allows in zip(settings, is_allowed, strict=True):
            setting.fp32_precision = "tf32" if allows else "ieee"
        yield
    finally:
        for setting, precision in zip(settings, before, strict=True):
            setting.fp32_precision = precision


def runs_in_eager_mode(case):
    try:
        case.run(case.function())
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    return True


def examine(case, backend, tally=None):
    """What is wrong with the case under a back end, or None."""
    tally = collections.Counter() if tally is None else tally
    if backend == "inductor":
        torch.compiler.reset()
        function, report = torch.compile(case.function(), dynamic=case.is_dynamic), evtc.backend.Report()
    else:
        function, report = compiled(case.function(), backend, case.is_dynamic)
    sizes = [case, *filter(runs_in_eager_mode, [case.at_other_batch()] * case.is_dynamic)]
    is_overridden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"  # then PyTorch's settings must not matter
    for each in sizes:
        try:
            if case.forbids_tf32_late and case.device == "cuda":
                with tf32((is_overridden, True)):
                    each.run(function)
            with tf32((is_overridden, is_overridden)):
                results = each.run(function)
        except Exception as error:
            return f"it raises {type(error).__name__}: {str(error).strip().splitlines()[0]}"
        with tf32((False, False)):
            if fault := fault_of(each, results):
                return fault
    for decision in report.decisions:
        tally.update(
            {
                "products": 1,
                "taken": decision.taken,
                "joined": bool(decision.joined),
                "in place": bool({"copy_", "index_put"} & {*decision.fused}),
                "operators fused": len(decision.fused),
            }
        )
        for name, reason in decision.left:
            if name.startswith("joined") and "line up" not in reason:
                return f"{decision.product} is not {name}: {reason}"
        if not decision.taken and not any(reason in decision.reason for reason in EXPECTED_REFUSALS):
            return f"it leaves {decision.product}: {decision.reason}"
    return None


def simpler(case):
    for flag in ("has_backward", "checkpoint_from", "autocast", "is_dynamic", "forbids_tf32_late"):
        if getattr(case, flag) is not getattr(Case, flag):
            yield replace(case, **{flag: getattr(Case, flag)})
    for name in case.lines:
        if (name,) != case.outputs:
            yield replace(case, outputs=(name,))
    for name in case.outputs if len(case.outputs) > 2 else ():
        yield replace(case, outputs=tuple(each for each in case.outputs if each != name))
    for name, text in reversed(case.lines.items()):
        for operand in (each for each in names_in(text) if each in case.lines and each != text):
            yield replace(case, lines=case.lines | {name: operand})
    if not all(tensor.is_contiguous() for tensor in case.inputs.values()):
        yield replace(case, inputs={name: tensor.contiguous() for name, tensor in case.inputs.items()})


def shrunk(case, fault, find_fault):
    while True:
        candidates = filter(runs_in_eager_mode, map(Case.pruned, simpler(case)))
        found = next(((each, wrong) for each in candidates if (wrong := find_fault(each))), None)
        if found is None:
            return case, fault
        case, fault = found


def _kind(fault):
    return fault.split()[:3]


def fuzz(seed, device="cpu", generates_code=False, shrinks=True, excuses_inductor=True):
    """Returns a report of a fault, or None, and some counts."""
    backend = evtc.backend.compile_graph if generates_code else without_code_generation
    case, tally = Author(seed, device).write(), collections.Counter(graphs=1)
    if not runs_in_eager_mode(case):  # it may have no gradient for some type
        case = replace(case, has_backward=False)
    fault = examine(case, backend, tally)
    if fault and excuses_inductor and _kind(fault) == _kind(examine(case, "inductor") or ""):
        return None, tally + collections.Counter({f"seed {seed} under plain Inductor too": 1})
    if fault and shrinks:
        case, fault = shrunk(case, fault, partial(examine, backend=backend))
    return fault and f"seed {seed}: {fault}\n{case}", tally


def start_worker(fault):
    if fault:
        FAULTS[fault](pytest.MonkeyPatch())
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch._inductor.config.compile_threads = 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first graph's")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--inductor", action="store_true", help="have Inductor generate code for the rest of each graph"
    )
    parser.add_argument("--put-in", choices=FAULTS, help="a fault, to see whether it is found")
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    one = partial(fuzz, device=options.device, generates_code=options.inductor, shrinks=not options.no_shrink)
    one = partial(one, excuses_inductor=not options.put_in)
    total = collections.Counter(faults=0)
    with multiprocessing.get_context("spawn").Pool(options.jobs, start_worker, [options.put_in], 200) as pool:
        for fault, tally in pool.imap_unordered(one, range(options.seed, options.seed + options.count)):
            total.update(tally, faults=bool(fault))
            if fault:
                print(f"{fault}\n", flush=True)
        pool.close()
        pool.join()
    print(", ".join(f"{name}: {count}" for name, count in total.items()))
    excused = sum("plain Inductor" in name for name in total)
    return int(total["faults"] > 0 or excused > 1 + options.count * MOST_EXCUSED)


if __name__ == "__main__":
    sys.exit(main())
