"""The halves of a narrow head are shorter than a patch. Their tensors still travel by TMA, a box for each."""

import pytest

HALVES = "low, high = chunk(x, 2); y = concat((low * c - high * s, high * c + low * s), dim=-1)"
PAIRS = "even, odd = deinterleave(x); y = interleave(even * c - odd * s, even * s + odd * c)"


def rotation(form, angles, heads, size, rows="-1", start=0, output="bf16"):
    end = start + heads * size
    rest = ", V" if start else ""
    return (
        f"c: {angles}; s: {angles}; x = reshape(accum[:, {start}:{end}], ({rows}, {heads}, {size})); {form}; "
        f"D: {output} = y; V = accum[:, :{max(start, 1)}]; return D{rest}"
    )


CASES = {
    "halves": (rotation(HALVES, "bf16[m, 1, 32]", 4, 64), "70x256x64"),
    "an odd number of heads": (rotation(HALVES, "bf16[m, 1, 32]", 3, 64), "150x192x64"),
    "angles for each head": (rotation(HALVES, "bf16[m, 5, 32]", 5, 64), "40x320x64"),
    "sequences that share angles": (rotation(HALVES, "bf16[48, 1, 32]", 4, 64, "3, 48"), "144x256x64"),
    "after another range": (rotation(HALVES, "bf16[m, 1, 32]", 3, 64, start=128), "70x320x64"),
    "f32": (rotation(HALVES, "f32[m, 1, 32]", 3, 64, output="f32"), "70x192x64"),
    "f32 in heads of 32": (rotation(HALVES, "f32[m, 1, 16]", 7, 32, output="f32"), "70x224x64"),
    "pairs": (rotation(PAIRS, "bf16[m, 1, 32]", 3, 64), "70x192x64"),
    "a scale for each row's heads": (
        "c: bf16[m, 1, 32]; s: bf16[m, 32]; D = reshape(accum, (-1, 5, 32)) * c + s[:, None]",
        "70x160x64",
    ),
}


@pytest.mark.only("sim", "cuda")
@pytest.mark.parametrize("schedule", ["pingpong", "cooperative"])
@pytest.mark.parametrize("name", CASES)
def test_they_are_right(on_device, name, schedule):
    program, sizes = CASES[name]
    options = ["--gemm", sizes, "--dtype", "bf16", "--mainloop", "wgmma", "--schedule", schedule]
    assert on_device.json("check", "-e", program, *options)["mainloop"] == "wgmma"


@pytest.mark.parametrize("name", CASES)
def test_they_travel_by_tma(evtc, name):
    program, sizes = CASES[name]
    options = ["--gemm", sizes, "--dtype", "bf16", "--mainloop", "wgmma", "--arch", "sm_90a"]
    text = evtc("explain", "-e", program, *options).stdout.decode()
    assert all(f"{route} by TMA" in text for route in ("c is loaded", "s is loaded", "D is stored")), text
