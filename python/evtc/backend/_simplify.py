"""Rewrites of an epilogue's terms that save instructions. They change roundings only as Inductor's kernels do."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection

from ._terms import ADD, COPY, CUBE, MULTIPLY, MULTIPLY_ADD, SQUARE, SUBTRACT, Number, Term, in_order

_POLYNOMIAL: dict[str, Callable[..., float]] = {
    COPY: lambda x: x,
    ADD: operator.add,
    SUBTRACT: operator.sub,
    MULTIPLY: operator.mul,
    SQUARE: lambda x: x**2,
    CUBE: lambda x: x**3,
}
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
# Values of x, of the tanh and of the gradient, as three free variables. Polynomials that agree at all these are equal.
_POINTS = ((0.8371, -0.4139, 1.7093), (-2.9173, 0.7717, 0.3319), (11.4243, 3.1907, -5.0381))


def _inner(x: float, tanh: float, gradient: float) -> float:
    return _GELU_SCALE * (x + _GELU_CUBIC * x**3)


def _gelu(x: float, tanh: float, gradient: float) -> float:
    return 0.5 * x * (1 + tanh)


def _dgelu(x: float, tanh: float, gradient: float) -> float:
    return 0.5 * gradient * (1 + tanh + x * (1 - tanh**2) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x**2))


def _matches(outputs: Collection[Term], variables: tuple[Term, ...], formula: Callable[..., float]) -> list[Term]:
    """The terms that are this polynomial of the variables, however they spell it."""
    terms = found = in_order(outputs)
    for point in _POINTS:
        values = dict(zip(variables, point, strict=False))
        for term in terms:
            is_known = all(each in values and (each in variables or each not in outputs) for each in term.operands)
            if isinstance(term, Number):
                values[term] = term.value
            elif term not in values and term.template in _POLYNOMIAL and is_known:
                result = _POLYNOMIAL[term.template](*(values[operand] for operand in term.operands))
                values[term] = result if abs(result) < 1e30 else math.nan
        found = [term for term in found if math.isclose(values.get(term, math.nan), formula(*point), rel_tol=1e-7)]
    return found


def _name_gelu(outputs: Collection[Term], tanh: Term) -> None:
    """Models write GELU out, and autograd's derivative of that takes twice the instructions of the language's."""
    sources = (term for term in in_order(tanh.operands) if not isinstance(term, Number))
    x = next((term for term in sources if tanh.operands[0] in _matches(outputs, (term,), _inner)), None)
    if x is None or tanh in outputs:
        return
    for term in _matches(outputs, (x, tanh), _gelu):
        term.template, term.operands = "gelu_tanh({0})", (x,)
    factors = [operand for term in in_order(outputs) if term.template == MULTIPLY for operand in term.operands]
    for gradient in dict.fromkeys(factors):
        if not isinstance(gradient, Number) and x not in in_order([gradient]):
            for term in _matches(outputs, (x, tanh, gradient), _dgelu):
                term.template, term.operands = "dgelu_tanh({0}, {1})", (gradient, x)


def _name_sigmoid(outputs: Collection[Term], quotient: Term) -> None:
    """SiLU and its derivative both divide by exp(-x) + 1. The language's functions share one quicker division."""
    *dividend, part = quotient.operands
    for template in (ADD, "exp({0})", "-{0}"):
        adds_one = all(isinstance(each, Number) and each.value == 1 for each in part.operands[1:])
        if part.template != template or part in outputs or not adds_one:
            return
        part = part.operands[0]
    if dividend in ([], [part]):
        quotient.template, quotient.operands = "silu({0})" if dividend else "sigmoid({0})", (part,)


def _skip_copies(outputs: Collection[Term]) -> None:
    for term in in_order(outputs):
        term.operands = tuple(
            each.operands[0] if each.template == COPY and each not in outputs else each for each in term.operands
        )


def _contract(outputs: Collection[Term]) -> None:
    terms = in_order(outputs)
    uses = Counter([*outputs, *(operand for term in terms for operand in term.operands)])
    for term in terms:
        for place in (0, 1):
            if term.template == ADD and term.operands[place].template == MULTIPLY and uses[term.operands[place]] == 1:
                term.template = MULTIPLY_ADD
                term.operands = (*term.operands[place].operands, term.operands[1 - place])


def simplify(outputs: Collection[Term]) -> None:
    _skip_copies(outputs)
    for term in in_order(outputs):
        if term.template == "tanh({0})":
            _name_gelu(outputs, term)
        elif term.template in ("{0} / {1}", "1.0 / {0}"):
            _name_sigmoid(outputs, term)
    _contract(outputs)
