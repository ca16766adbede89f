"""Every program of docs/porting.md, against what its row's name means."""

import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import evtc

PAGE = (Path(__file__).parents[2] / "docs/porting.md").read_text()
PROGRAMS = dict(re.findall(r"^\| `(\w+)`[^|]*\| `([^`]+)` \|$", PAGE, re.M))

generator = np.random.default_rng(0)
A, B, C, AUX, ROW, COLUMN = (
    generator.integers(-8, 9, shape).astype("f4") / 8 for shape in ((24, 16), (16, 40), (24, 40), (24, 40), 40, (24, 1))
)
INPUTS = {"C": C, "Aux": AUX, "row": ROW, "bias": ROW, "column": COLUMN, "Mask": AUX > 0, "Left": A, "Right": B}
INPUTS |= {"alpha": 0.5, "beta": 2.0, "scale_a": 0.5, "scale_b": 4.0, "scale_d": 8.0}
X = A.astype("f8") @ B
Y = 0.5 * X + 2 * C


def relu(x):
    return np.maximum(x, 0)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def slope(function, x):
    return (function(x.astype("f8") + 1e-6) - function(x.astype("f8") - 1e-6)) / 2e-6


MEANINGS = {
    "Sm90AccFetch": [X],
    "Sm90SrcFetch": [X + C],
    "Sm90ScalarBroadcast": [0.5 * X],
    "Sm90RowBroadcast": [X + ROW],
    "Sm90ColBroadcast": [X + COLUMN],
    "Sm90AuxLoad": [X * AUX],
    "Sm90AuxStore": [relu(X + C), X + C],
    "Sm90Compute": [0.5 * X + C],
    "Sm90RowReduction": [X, X.sum(0)],
    "Sm90ColReduction": [X, X.max(1)],
    "Sm90ScalarReduction": [X, abs(X).max()],
    "LinearCombination": [Y],
    "LinCombEltAct": [Y / (1 + np.exp(-Y))],
    "LinCombPerRowBiasEltAct": [relu(Y + COLUMN)],
    "LinCombPerColBiasEltAct": [relu(Y + ROW)],
    "LinCombDeEltAct": [Y * slope(gelu, AUX)],
    "DEFAULT": [Y],
    "BIAS": [X + ROW],
    "RELU": [relu(X)],
    "RELU_BIAS": [relu(X + ROW)],
    "RELU_AUX": [relu(X), X > 0],
    "RELU_AUX_BIAS": [relu(X + ROW), X + ROW > 0],
    "GELU": [gelu_tanh(X)],
    "GELU_BIAS": [gelu_tanh(X + ROW)],
    "GELU_AUX": [gelu_tanh(X), X],
    "GELU_AUX_BIAS": [gelu_tanh(X + ROW), X + ROW],
    "DRELU": [X * (AUX > 0)],
    "DRELU_BGRAD": [X * (AUX > 0), (X * (AUX > 0)).sum(0)],
    "DGELU": [X * slope(gelu_tanh, AUX)],
    "DGELU_BGRAD": [X * slope(gelu_tanh, AUX), (X * slope(gelu_tanh, AUX)).sum(0)],
    "BGRADA": [X, A.sum(1)],
    "BGRADB": [X, B.sum(0)],
    "A_SCALE_POINTER": [(16 * X).astype(ml_dtypes.float8_e4m3fn), abs(2 * X).max()],
}


def test_the_page_and_this_file_have_the_same_rows():
    assert PROGRAMS.keys() == MEANINGS.keys()


@pytest.mark.parametrize("executor", ["cpu", "cuda"])
@pytest.mark.parametrize("row", PROGRAMS)
def test_program(request, row, executor):
    if executor == "cuda":
        request.getfixturevalue("cuda")
    text = PROGRAMS[row]
    inputs = {name: value for name, value in INPUTS.items() if re.search(rf"\b{name}\b(?! =)", text)}
    results = evtc.gemm(text, device=executor)(A, B, **inputs)
    for result, expected in zip(results if isinstance(results, tuple) else [results], MEANINGS[row], strict=True):
        np.testing.assert_allclose(result.astype("f8"), expected.astype("f8"), rtol=1e-5, atol=1e-5, strict=True)
