"""An epilogue as a DAG of terms, and its text."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from torch.fx import Node

from ._shapes import Axes, Shape

COPY, ADD, SUBTRACT, MULTIPLY = "{0}", "{0} + {1}", "{0} - {1}", "{0} * {1}"
SQUARE, CUBE, MULTIPLY_ADD = "{0} * {0}", "{0} * {0} * {0}", "multiply_add({0}, {1}, {2})"


@dataclass(eq=False)
class Term:
    template: str  # with {0}, {1} and so on for the operands
    operands: tuple["Term", ...] = ()


class Number(Term):
    def __init__(self, value: float, is_integer: bool = False) -> None:
        text = repr(value if is_integer or isinstance(value, bool) else float(value))
        super().__init__(f"({text})" if math.copysign(1, value) < 0 else text)
        self.value = value


class Load(Term):
    """An input of the program: the node, reshaped and then permuted."""

    def __init__(self, node: Node, shape: Shape = (), order: Axes | None = None) -> None:
        super().__init__("")
        self.node, self.shape, self.order = node, shape, order or tuple(range(len(shape)))


def cast(term: Term, type_name: str) -> Term:
    return Term(f"cast({{0}}, {type_name})", (term,))


def in_order(results: Iterable[Term]) -> list[Term]:
    """All that the results need, with operands before their users."""
    done: dict[Term, None] = {}
    pending = list(results)[::-1]
    while pending:
        missing = [operand for operand in pending[-1].operands if operand not in done]
        if missing:
            pending += missing[::-1]
        else:
            done[pending.pop()] = None
    return list(done)


def program_text(outputs: Mapping[Term, str]) -> tuple[str, dict[str, Load], list[str]]:
    """From each output's type: the text, the inputs and the outputs' names. What is stored is read as rounded."""
    names: dict[Term, str] = {}
    inputs: dict[str, Load] = {}
    loaded: dict[object, str] = {}  # each further input would cost the kernel registers
    lines: list[str] = []
    for term in in_order(outputs):
        if isinstance(term, Load):
            names[term] = loaded.setdefault((term.node, str(term.shape), term.order), f"x{len(inputs)}")
            inputs.setdefault(names[term], term)
            continue
        text = term.template.format(*(names[operand] for operand in term.operands))
        if term not in outputs and (not term.operands or text.isidentifier()):
            names[term] = text
            continue
        names[term] = f"t{len(lines)}"
        lines.append(f"{names[term]}: {outputs[term]} = {text}" if term in outputs else f"{names[term]} = {text}")
    results = [names[term] for term in outputs]
    return "\n".join([*lines, f"return {', '.join(results)}"]), inputs, results
