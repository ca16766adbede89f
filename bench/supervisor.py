"""Runs the measurements in a child process, since a kernel that faults or hangs takes its CUDA context with it.

The child says which rows it is working on. If it dies, those rows get the blame and a new child does the rest.
"""

import multiprocessing
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any, ClassVar, Protocol, TypeVar

from workload import Workload


@dataclass(frozen=True)
class Row:
    workload: Workload
    variant: str
    status: str = "pending"  # then ok, unchecked, wrong, skipped or failed
    note: str = ""
    time_us: float | None = None
    bare_us: float | None = None
    compile_ms: float | None = None
    workspace_bytes: int | None = None
    configuration: str = ""  # what evtc made of the variant

    @property
    def key(self) -> tuple[Workload, str]:
        return self.workload, self.variant


class Supervised(Protocol):
    """A Row, or another dataclass with its `key`, `status` and `note`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def key(self) -> Hashable: ...
    @property
    def status(self) -> str: ...
    @property
    def note(self) -> str: ...


AnyRow = TypeVar("AnyRow", bound=Supervised)


@dataclass(frozen=True)
class Attempt:
    rows: Sequence[Any]
    limit_seconds: float = 120


Measure = Callable[[list[AnyRow]], Iterator[AnyRow | Attempt]]


def child_main(measure: Measure[AnyRow], rows: list[AnyRow], pipe: Connection) -> None:
    try:
        for message in measure(rows):
            pipe.send(message)
    except Exception as error:
        traceback.print_exc()
        pipe.send(f"{type(error).__name__}: {error}")


def run_child(measure: Measure[AnyRow], rows: list[AnyRow]) -> Iterator[AnyRow]:
    """Yields each update of a row, and last the rows that the child was working on, as failed."""
    context = multiprocessing.get_context("fork")  # so that no child has to import PyTorch again
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=child_main, args=(measure, rows, sender))
    child.start()
    sender.close()
    attempt = Attempt(rows)
    try:
        while receiver.poll(attempt.limit_seconds):
            message = receiver.recv()
            if isinstance(message, Attempt):
                attempt = message
            elif isinstance(message, str):
                cause = message
                break
            else:
                yield message
        else:
            cause = f"no answer within {attempt.limit_seconds:g} s"
    except EOFError:
        child.join()
        cause = f"the process ended with status {child.exitcode}"
    finally:
        child.kill()
        child.join()
    yield from (replace(row, status="failed", note=cause) for row in attempt.rows)


def supervise(measure: Measure[AnyRow], rows: Sequence[AnyRow]) -> Iterator[AnyRow]:
    """Yields each row once, as soon as it is settled."""
    pending = {row.key: row for row in rows}
    while pending:
        count_before = len(pending)
        for row in run_child(measure, list(pending.values())):
            if row.key in pending and row.status == "pending":
                pending[row.key] = row
            elif pending.pop(row.key, None):
                yield row
        if len(pending) == count_before:
            raise RuntimeError("the measuring process ended without settling any row")
