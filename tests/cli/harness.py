"""Runs evtc on arrays, and compares what it writes with NumPy's results."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import reference

EXECUTABLE = Path(os.environ.get("EVTC", Path(__file__).parents[2] / "build" / "evtc")).resolve()
ULP = 2.0**-23

only = pytest.mark.only
rarely_sim = pytest.mark.rarely_sim


def few_on_sim(rows, *chosen):
    """Parameters, of which the simulator usually runs only those chosen."""
    rows = list(rows)
    assert all(row in rows for row in chosen)
    return [
        pytest.param(*(row if isinstance(row, tuple) else (row,)), marks=() if row in chosen else rarely_sim)
        for row in rows
    ]


def integers(shape, dtype=np.float16, limit=2, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-limit, limit + 1, shape).astype(dtype)


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def operands(m, n, k, batch=()):
    """Small integers, whose product is exact in any order."""
    return {"A": integers((*batch, m, k), seed=1), "B": integers((*batch, k, n), seed=2)}


def zero_operands(m, n, dtype=np.float16):
    """With these, `C - accum` hands C's every bit to an epilogue, NaNs and signed zeros too."""
    return {"A": np.zeros((m, 16), dtype), "B": np.zeros((16, n), dtype, order="F")}


def product(inputs):
    return inputs["A"].astype(np.float64) @ inputs["B"].astype(np.float64)


def difference(result, expected, rtol=0.0, atol=0.0):
    """None if they agree, with NaNs and infinities in the same places; else a description."""
    expected = np.asarray(expected)
    if result.shape != expected.shape:
        return f"shape {result.shape}, not {expected.shape}"
    close = np.isclose(result.astype(np.float64), expected.astype(np.float64), rtol, atol, equal_nan=True)
    if close.all():
        return None
    wrong = [tuple(map(int, index)) for index in np.argwhere(~close)]
    shown = "; ".join(f"{index} is {result[index]!r}, not {expected[index]!r}" for index in wrong[:4])
    return f"{len(wrong)} of {result.size} wrong: {shown}"


def assert_agrees(result, expected, rtol=0.0, atol=0.0):
    found = difference(result, expected, rtol, atol)
    assert found is None, found


@dataclass
class Case:
    """An expression of the language. NumPy evaluates the same text, or `python`, with the functions of reference.py."""

    expression: str
    ulps: float = 0
    atol: float = 0
    python: str | None = None

    def expected(self, values):
        with np.errstate(all="ignore"):
            value = np.asarray(eval(self.python or self.expression, reference.namespace(values)))
            return value.astype({"f": np.float32, "i": np.int32, "b": np.bool_}[value.dtype.kind])

    def fault(self, result, values):
        expected = self.expected(values)
        if result.dtype != expected.dtype:
            return f"type {result.dtype}, not {expected.dtype}"
        return difference(result, expected, self.ulps * ULP, self.atol + self.ulps * 2.0**-149)


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


class Evtc:
    def __init__(self, folder, cache, device=None, also_compiles=False):
        self.also_compiles = also_compiles
        self.folder = folder
        self.device = device
        self.environment = {**os.environ, "EVTC_CACHE_DIR": str(cache)}
        if device != "cuda":
            self.environment["CUDA_VISIBLE_DEVICES"] = ""

    def __call__(self, *words, status=0, stdin=b"", stdout=subprocess.PIPE):
        """The finished process, with its output also as `out` and `err`."""
        words = [EXECUTABLE, *words, *(["--device", self.device] if self.device else [])]
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=self.environment,
            input=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            timeout=300,
        )
        done.out, done.err = ((text or b"").decode(errors="replace") for text in (done.stdout, done.stderr))
        command = shlex.join(map(os.fsdecode, words))
        assert done.returncode == status, f"{command[:2000]}\n{done.out[-4000:]}{done.err}"
        return done

    def json(self, *words, status=0, stdin=b""):
        done = self(*words, "--json", status=status, stdin=stdin)
        report = json.loads(done.stdout.decode(), parse_constant=refuse_constant)
        assert report["ok"] is (status == 0)
        return report

    def refuses(self, *words, saying, stdin=b""):
        done = self(*words, status=2, stdin=stdin)
        for cause in [saying] if isinstance(saying, str) else saying:
            assert cause in done.err

    def bind(self, values, option="--in"):
        """Saves the arrays among `values`, and gives the options that bind them all."""
        words = []
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                np.save(self.folder / f"{name}.npy", value)
            words += [option, f"{name}={name}.npy" if isinstance(value, np.ndarray) else f"{name}={value}"]
        return words

    def load(self, name):
        return np.load(self.folder / name)

    def run(self, program, inputs, outputs="D", options=""):
        """The arrays named in `outputs`: a list, unless there is one."""
        names = outputs.split()
        files = [word for name in names for word in ("--out", f"{name}=out-{name}.npy")]
        words = ["-", *self.bind(inputs), *options.split()]
        self("run", *words, *files, stdin=program.encode())
        if self.also_compiles:
            self("emit", *words, "--format", "cubin", "-o", os.devnull, stdin=program.encode())
        results = [self.load(f"out-{name}.npy") for name in names]
        return results if len(results) > 1 else results[0]

    def compare(self, start, cases, inputs, values, options=""):
        """Runs `start` and then every case in one program. NumPy sees `values` as the names that `start` assigns."""
        cases = [Case(case) if isinstance(case, str) else case for case in cases]
        names = ", ".join(f"out{number}" for number in range(len(cases)))
        lines = [f"out{number} = {case.expression}" for number, case in enumerate(cases)]
        program = "\n".join([start, *lines, f"return {names}"])
        results = self.run(program, inputs, names.replace(",", ""), options)
        results = results if len(cases) > 1 else [results]
        faults = [(case.expression, case.fault(result, values)) for case, result in zip(cases, results, strict=True)]
        wrong = [f"{expression}: {fault}" for expression, fault in faults if fault]
        assert not wrong, "\n".join(wrong)
