"""Compiles every row, then checks and times each workload's variants and peers beside the bare product."""

import itertools
import sys
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import torch
from configurations import variant_of
from judge import Judge
from peers import peer_call, peer_program
from plans import Plan, is_refusal
from products import bare_call, configure_libraries
from supervisor import Attempt, Row
from tensors import TensorSet, size_in_bytes, spoil
from timing import Lap, Method, median_call_times_us, set_count
from workload import DEFAULT_VARIANT, PEERS, Workload

import evtc

HANG_SECONDS = 20
PEER_SECONDS = 600  # torch.compile may find nothing in its cache


@dataclass(frozen=True)
class Entry:
    row: Row
    plan: Plan  # for a peer, the default one, which describes the tensors
    planning_seconds: float


def refused(row: Row, error: evtc.Error) -> Row:
    is_impossible_variant = is_refusal(error) and row.variant not in (DEFAULT_VARIANT, *PEERS)
    return replace(row, status="skipped" if is_impossible_variant else "failed", note=str(error))


def plan_all(rows: list[Row]) -> Generator[Row | Attempt, None, list[Entry]]:
    entries = []
    for row in rows:
        yield Attempt([row])
        start = time.perf_counter()
        variant = DEFAULT_VARIANT if row.variant in PEERS else row.variant
        try:
            entries.append(Entry(row, row.workload.plan(variant), time.perf_counter() - start))
        except evtc.Error as error:
            yield refused(row, error)
    return entries


def seconds_to_compile(plan: Plan) -> float:
    start = time.perf_counter()
    plan.compile()
    return time.perf_counter() - start


def compile_all(entries: list[Entry], jobs: int) -> Generator[Row | Attempt, None, list[Entry]]:
    """Rows with one source share one compilation, so that none reports the time of a cache hit."""
    sources = [entry.plan.source() for entry in entries]
    plans = {source: entry.plan for source, entry in zip(sources, entries, strict=True)}
    compiled = []
    with ThreadPoolExecutor(jobs) as pool:
        compilations = {source: pool.submit(seconds_to_compile, plan) for source, plan in plans.items()}
        for source, entry in zip(sources, entries, strict=True):
            if entry.row.variant in PEERS:
                compiled.append(entry)
                continue
            yield Attempt([entry.row])
            try:
                seconds = entry.planning_seconds + compilations[source].result()
            except evtc.Error as error:
                yield refused(entry.row, error)
                continue
            row = replace(
                entry.row,
                compile_ms=entry.row.compile_ms or 1000 * seconds,  # a restart finds it cached
                workspace_bytes=entry.plan.workspace_size(),
                configuration=variant_of(entry.plan.configuration()),
            )
            compiled.append(replace(entry, row=row))
            yield row
    return compiled


def bare_lap(workload: Workload, sets: list[TensorSet]) -> Lap | None:
    calls = [bare_call(workload, tensors.inputs) for tensors in sets]
    try:
        calls[0]()
    except (RuntimeError, ValueError) as error:
        print(f"{workload.name}: PyTorch has no such bare product: {error}", file=sys.stderr)
        return None
    return Lap(calls)


def evtc_lap(plan: Plan, sets: list[TensorSet]) -> Lap:
    workspace = torch.full((plan.workspace_size(),), 0xA5, dtype=torch.uint8, device="cuda")

    def launch(tensors: TensorSet) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        plan.launch(tensors.bind(plan), workspace.data_ptr(), stream)

    return Lap([partial(launch, tensors) for tensors in sets])


def peer_lap(workload: Workload, peer: str, sets: list[TensorSet]) -> Lap:
    program = peer_program(workload, peer)
    return Lap([peer_call(program, workload, tensors.arguments) for tensors in sets])


def measure_workload(workload: Workload, entries: list[Entry], method: Method) -> Iterator[Row | Attempt]:
    yield Attempt([entry.row for entry in entries])
    torch.manual_seed(0)
    configure_libraries(workload.dtype)
    plan = entries[0].plan
    bytes_per_set = sum(map(size_in_bytes, plan.inputs + plan.outputs))
    sets = [TensorSet.for_plan(plan, workload.problem, "cuda") for _ in range(set_count(bytes_per_set))]
    bare = bare_lap(workload, sets)
    judge = Judge(workload, plan, sets[-1], gpu_bytes())

    rows: dict[Lap, Row] = {}
    for entry in entries:
        variant = entry.row.variant
        yield Attempt([entry.row], PEER_SECONDS if variant in PEERS else HANG_SECONDS)
        if variant in PEERS:
            lap = bare if variant == "bare" else peer_lap(workload, variant, sets)
        else:
            lap = evtc_lap(entry.plan, sets)
        if not lap:
            yield replace(entry.row, status="skipped", note="PyTorch has no such product")
            continue
        outputs = judge.outputs(entry.row, lap)
        spoil(outputs)
        lap.time_us(1)
        yield Attempt([entry.row])
        rows[lap] = judge.judged(entry.row, outputs)

    yield Attempt([entry.row for entry in entries], HANG_SECONDS + len(entries))
    times = median_call_times_us([*rows, bare] if bare and bare not in rows else [*rows], method)
    for lap, row in rows.items():
        yield replace(row, time_us=times[lap], bare_us=times[bare] if bare else None)


def gpu_bytes() -> int:
    return int(torch.cuda.get_device_properties(0).total_memory)


def release_memory() -> None:
    """PyTorch keeps what graphs and other sizes have freed, and cannot give it back while it captures a graph."""
    if torch.cuda.memory_reserved() > gpu_bytes() / 4:
        torch.cuda.empty_cache()


def measure(jobs: int, method: Method, rows: list[Row]) -> Iterator[Row | Attempt]:
    torch.cuda.set_stream(torch.cuda.Stream())
    planned = yield from plan_all(rows)
    compiled = yield from compile_all(planned, jobs)
    for workload, entries in itertools.groupby(compiled, lambda entry: entry.row.workload):
        yield from measure_workload(workload, list(entries), method)
        release_memory()
