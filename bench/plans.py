"""The package's plans, used directly: a workload states only its sizes, and is compiled and timed step by step."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import evtc
from evtc import _core
from evtc._arrays import HOST, Shape, View
from evtc._names import TYPE_NAMES, type_of
from evtc._options import Options, fields, merged
from evtc._program import Program

COMMAND = Path(evtc.__file__).with_name("evtc")
TYPES = tuple(TYPE_NAMES.values())
NUMBERED = {name: bool(numbers == 1) for name, _, numbers, _ in _core.list_options() if name != "tuning"}
_REFUSED_ARGUMENT, _INTERPRETER, _CURRENT_GPU = 2, 0, -1


class Described(NamedTuple):
    """A tensor, without its data."""

    name: str
    type_name: str
    shape: Shape
    strides: Shape

    def at(self, address: int, is_on_gpu: bool) -> View:
        return View(self.name, address, 0 if is_on_gpu else HOST, type_of(self.type_name), self.shape, self.strides)


def checked(options: Mapping[str, Any]) -> Options:
    return merged({"kind": options["kind"]} if "kind" in options else {}, options)


def is_refusal(error: evtc.Error) -> bool:
    """Whether evtc found the problem or its options impossible, and did not itself fail."""
    return error._status == _REFUSED_ARGUMENT


def ask_command(command: str, text: str, words: Sequence[str]) -> dict[str, Any]:
    """The JSON that the evtc command prints for a program."""
    finished = subprocess.run(
        [str(COMMAND), command, "-e", text, *words, "--json"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},  # starting CUDA would take longer than the answer
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        raise evtc.Error(finished.stderr.strip() or f"evtc {command} ended with status {finished.returncode}")
    return dict(json.loads(finished.stdout))


def declared_inputs(text: str, words: Sequence[str]) -> list[Described]:
    """A, B and the other arrays of a program that writes its product. Only the command takes sizes in their place."""
    signature = ask_command("emit", text, [*words, "--format=ir"])["signature"]
    return [
        Described(each["name"], each["type"], tuple(each["shape"]), tuple(each["strides"]))
        for each in signature
        if each["role"] != "output" and not each["by_value"]
    ]


class Plan:
    """For the GPU of the thread's context. `operands` begin with A and B."""

    def __init__(self, text: str, operands: Sequence[Described], options: Mapping[str, Any]) -> None:
        self.text = text
        self._program = Program(text)
        self._fields = fields(checked(options), operands[0].shape, operands[1].shape)
        views = tuple(operand.at(0, is_on_gpu=True) for operand in operands)
        self._handle = _core.plan(self._program.handle, views, self._fields, _CURRENT_GPU)
        tensors = [
            Described(name, TYPE_NAMES[kind], shape, strides)
            for name, kind, shape, strides in _core.signature(self._handle)
        ]
        self.inputs, self.outputs = tensors[: len(self._program.inputs)], tensors[len(self._program.inputs) :]

    def source(self) -> str:
        return _core.source(self._handle)

    def compile(self) -> None:
        """Other threads run meanwhile."""
        _core.compile(self._handle)

    def configuration(self) -> str:
        """As options of the evtc command. Compiles the plan."""
        found = re.search(r"^  (--mainloop .*)", _core.explain(self._handle), re.MULTILINE)
        return found[1] if found else ""

    def workspace_size(self) -> int:
        return _core.workspace_size(self._handle)

    def launch(self, views: Sequence[View], workspace: int, stream: int) -> None:
        """The workspace has `workspace_size` bytes."""
        _core.launch(self._handle, tuple(views), _CURRENT_GPU, stream, lambda _: (None, workspace))

    def interpret(self, views: Sequence[View]) -> None:
        _core.run(self._program.handle, tuple(views), self._fields, _INTERPRETER, _CURRENT_GPU)
