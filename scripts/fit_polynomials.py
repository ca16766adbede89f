"""Prints the coefficients of the polynomials in kernels/math/, constant term first. Needs NumPy and SciPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf, erfc, erfcx  # type: ignore[import-untyped]

Values = NDArray[np.float64]
Function = Callable[[Values], Values]

POINTS = 2000
REWEIGHTINGS = 150


@dataclass
class Fit:
    name: str
    terms: int
    low: float
    high: float
    target: Function
    weight: Function  # turns an error in the target into the relative error of the primitive


def minimax(columns: Values, wanted: Values) -> Values:
    """Lawson's algorithm: least squares, with each point reweighted by its error until the largest is least."""
    scale = abs(columns).max(axis=0)
    emphasis = np.ones_like(wanted)
    for _ in range(REWEIGHTINGS):
        root = np.sqrt(emphasis)
        solution: Values = np.linalg.lstsq(columns / scale * root[:, None], wanted * root, rcond=None)[0] / scale
        emphasis = emphasis * (abs(columns @ solution - wanted) + 1e-30)
        emphasis /= emphasis.sum()
    return solution


def solve(fit: Fit) -> tuple[list[np.float32], float]:
    """Rounds one coefficient at a time to f32, and fits the rest again to make up for it."""
    x = (fit.low + fit.high) / 2 + (fit.high - fit.low) / 2 * np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
    rest, weight = fit.target(x), fit.weight(x)
    coefficients = []
    for first in range(fit.terms):
        columns = np.stack([x**power for power in range(first, fit.terms)], axis=1) * weight[:, None]
        coefficients.append(np.float32(minimax(columns, rest * weight)[0]))
        rest = rest - float(coefficients[-1]) * x**first
    return coefficients, float(abs(rest * weight).max())


def after_one(name: str, terms: int, low: float, high: float, function: Function) -> Fit:
    """For a function whose constant term must be exactly 1, which is not printed."""
    return Fit(name, terms, low, high, lambda x: (function(x) - 1) / x, lambda x: abs(x) / function(x))


def over_root(odd: Function) -> Function:
    """An odd function is x P(x^2); this is P."""
    return lambda square: odd(square**0.5) / square**0.5


def log2_erfc(a: Values) -> Values:
    return np.asarray((np.log(erfcx(a)) - a * a) / np.log(2))


FITS = [
    after_one("expm1", 7, -1, 1, lambda x: np.expm1(x) / x),
    after_one("log1p", 4, 0, 0.4445, over_root(lambda t: 2 * np.arctanh(t / 2))),
    after_one("tanh", 5, 0, 0.625**2, over_root(np.tanh)),
    after_one("sine", 3, 0, 1, over_root(np.sin)),
    after_one("cosine", 4, 0, 1, lambda square: np.cos(square**0.5)),
    after_one("erfc", 9, 0, 10.1 / 12.1, lambda q: erfcx(2 * q / (1 - q)) / (1 - q)),
    Fit("erf, near", 6, 0, 1, over_root(erf), lambda square: 1 / over_root(erf)(square)),
    Fit("erf, far", 6, 1, 4, log2_erfc, lambda a: np.log(2) * erfc(a) / erf(a)),
    Fit("erf, coarse", 5, 0, 4, lambda a: log2_erfc(a) / a, lambda a: a * np.log(2) * erfc(a) / erf(a)),
    Fit("erfc, coarse", 9, 0, 9.2, lambda a: log2_erfc(a) / a, lambda a: a * np.log(2)),
]


def main() -> None:
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"{fit.name}, within 2^{np.log2(error):.1f}:", ", ".join(f"{value!s}f" for value in coefficients))


if __name__ == "__main__":
    main()
