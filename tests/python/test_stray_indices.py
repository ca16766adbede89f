"""Indices and offsets that are negative, too large, past 2^32, repeated or falling, under compute-sanitizer."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import evtc

M, N, K, ROWS = 200, 136, 192, 50
STRAY = [-1, -ROWS, ROWS, ROWS + 1, M, N, 2**31 - 1, -(2**31), 2**32, 2**32 + 3, 2 - 2**32, 2**63 - 1, -(2**63)]
PROGRAMS = {  # and what each takes beside `ids`
    "D = accum + T[ids]": ["A", "B", "T"],
    "D = accum[ids] + accum[:, ids[:1]]": ["A", "B"],
    "D = take_along_axis(accum, ids[:, None], -1)": ["A", "B"],
    f"D = add_along_axis(accum, ids[:, None], {ROWS}, dim=0)": ["A", "B"],
    "accum = A[ids] @ B; D = accum": ["A", "B"],
    "T[ids] = accum * 0 + 3; return T": ["A", "B", "T"],  # a repeated slot may get any of its rows
}
OPTIONS = [{}, {"mainloop": "mma.sync"}, {"fuse": "none"}]
SHAPES = {"A": (M, K), "B": (K, N), "T": (ROWS, N)}
RAGGED_PROGRAMS = {  # and the shapes of A and B
    "D = matmul(A, B, offsets=ends)": lambda groups, n, k: ((M, k), (groups, k, n)),
    "D = matmul(A[ids], B, offsets=ends)": lambda groups, n, k: ((M, k), (groups, k, n)),
    "D = matmul(transpose(A), B, offsets=ends)": lambda _, n, k: ((M, k), (M, n)),
    "D = matmul(transpose(A), B[ids], offsets=ends)": lambda _, n, k: ((M, k), (M, n)),
}
OFFSETS = [
    [0, 0, 0, 0, 0],
    [0, 0, M, M, M],
    [150, 70, 3, 190, 130],
    [-1, -(2**63), 65, 2 - 2**32, 131],
    [7, M + 1, 2**31, 2**32 + 3, 2**63 - 1],
    [group * M // 4095 for group in range(4096)],
]


def run_programs(torch, place):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(0, ROWS, (M,), generator=generator)
    ids[1::3] = torch.tensor(STRAY).repeat(M)[: len(ids[1::3])]
    for program, names in PROGRAMS.items():
        function = evtc.gemm(program)
        values = {name: torch.randint(-1, 2, SHAPES[name], generator=generator).half() for name in names}
        for options, indices in zip(OPTIONS, (ids, ids.int(), ids), strict=True):
            given = values | {"ids": indices}
            expected = function.reference(**{name: value.clone() for name, value in given.items()})
            result = function(**{name: value.to(place, copy=True) for name, value in given.items()}, options=options)
            torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0, equal_nan=True, check_dtype=False)


def run_ragged_products(torch, place):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(0, M, (M,), generator=generator)
    ids[1::23] = torch.tensor(STRAY)[: len(ids[1::23])]
    for ends in OFFSETS:
        n, k = (N, K) if len(ends) < 100 else (8, 16)
        for program, shapes in RAGGED_PROGRAMS.items():
            function = evtc.gemm(program)
            sizes = zip("AB", shapes(len(ends), n, k), strict=True)
            given = {name: torch.randint(-1, 2, shape, generator=generator).half() for name, shape in sizes}
            given |= {"ends": torch.tensor(ends)} | ({"ids": ids} if "ids" in program else {})
            expected = function.reference(**given)
            for options in OPTIONS[:2]:
                result = function(**{name: value.to(place) for name, value in given.items()}, options=options)
                torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0, equal_nan=True, check_dtype=False)


def overrun(torch, place):
    """Lies about a table's size, so that a good index reads past its memory."""
    a, b, table = (torch.zeros(SHAPES[name], dtype=torch.half, device=place) for name in "ABT")

    class Longer:
        __cuda_array_interface__ = table.__cuda_array_interface__ | {"shape": (ROWS + 8, N)}

    ids = torch.full((M,), ROWS + 4, device=place)
    evtc.gemm("D = accum + T[ids]")(a, b, T=torch.as_tensor(Longer()), ids=ids).cpu()


def errors_under_sanitizer(job):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not on the PATH")
    command = ["compute-sanitizer", "--padding=4096", "--report-api-errors=no", sys.executable, __file__, job.__name__]
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # so that each tensor is an allocation
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    summary = re.search(r"ERROR SUMMARY: (\d+) error", run.stdout)
    assert summary, run.stdout + run.stderr
    return int(summary[1]), run


@pytest.mark.parametrize("job", [run_programs, run_ragged_products])
def test_they_give_what_the_interpreter_gives(torch, place, job):
    job(torch, place)


@pytest.mark.parametrize("job", [run_programs, run_ragged_products])
def test_they_touch_nothing_outside_their_tensors_on_cuda(cuda, job):
    errors, run = errors_under_sanitizer(job)
    assert (errors, run.returncode) == (0, 0), run.stdout + run.stderr


def test_the_sanitizer_sees_an_overrun_on_cuda(cuda):
    errors, run = errors_under_sanitizer(overrun)
    assert errors
    assert "Invalid __global__ read" in run.stdout, run.stdout


if __name__ == "__main__":
    import torch

    globals()[sys.argv[1]](torch, "cuda")
