"""The paths of each mainloop that only certain shapes reach, under the checker's every fill."""

import re

import pytest

SUMS = "D = accum; S = sum(accum, dim=(0, 1)); return D, S"
GATED = "a, b = chunk(accum, 2); D = a * sigmoid(b)"
NORM = "D = accum * rsqrt(mean(accum * accum, dim=-1, keepdim=True) + 1)"
PLAIN = "D = accum"


def conv(kind, activation, weight, more=""):
    groups = int(activation.split("x")[-1]) // int(weight.split("x")[-1])
    return f"--conv {kind} --input {activation} --filter {weight} --groups {groups} {more}"


STENCIL = [
    (PLAIN, conv("fprop", "3x13x14x144", "144x3x3x1", "--pad 1")),
    (NORM, conv("fprop", "2x9x9x96", "96x7x7x1", "--pad 3 --dtype bf16")),
    (GATED, conv("fprop", "2x70x140", "140x4x1", "--pad 3:0 --dtype f32")),
    (SUMS, conv("fprop", "1x65x3", "6x3x1", "--stride 2")),
    (PLAIN, conv("fprop", "1x12x12x64", "64x31x31x1", "--pad 15")),  # its filter is staged in turns
    (PLAIN, conv("fprop", "2x17x19x5", "5x3x3x1", "--pad 3 --dilation 3 --dtype i8 --mode convolution")),
    (PLAIN, conv("dgrad", "2x11x12x32", "32x5x5x4", "--pad 2 --stride 2")),
    (PLAIN, conv("dgrad", "1x5x7x11x9", "9x3x2x4x3", "--pad 1 --stride 2,1,3 --arch sm_75")),
    (PLAIN, conv("wgrad", "5x15x13x72", "72x3x3x1", "--pad 1 --stride 2")),
    (PLAIN, conv("wgrad", "3x10x9x6", "9x7x7x2", "--dtype f32")),  # no padding excuses a NaN from past the edge
]
HALO = [
    (PLAIN, conv("fprop", "3x13x14x64", "64x3x3x8", "--pad 1")),
    (SUMS, conv("fprop", "2x150x24", "40x5x12", "--pad 2 --stride 2 --dtype bf16")),
    (PLAIN, conv("dgrad", "2x19x21x3", "24x7x7x3", "--pad 3 --stride 2")),
    (SUMS, conv("dgrad", "1x4x9x10x32", "32x2x3x3x16", "--pad 1 --stride 1,3,1 --mode convolution --arch sm_80")),
    (PLAIN, conv("wgrad", "3x25x23x3", "72x7x7x3", "--stride 2")),
    (PLAIN, conv("wgrad", "5x11x12x64", "64x3x3x16", "--pad 1 --dilation 2 --mode convolution")),
    # Packed groups, where an infinity must stay in its own.
    (PLAIN, conv("fprop", "2x13x14x48", "48x3x3x1", "--pad 1")),
    (SUMS, conv("fprop", "1x9x17x32", "32x7x7x1", "--stride 2 --pad 3 --dtype bf16 --mode convolution")),
    (PLAIN, conv("fprop", "2x70x16", "32x4x1", "--pad 3:0")),
    (PLAIN, conv("fprop", "1x4x9x10x32", "8x2x3x2x8", "--dilation 2")),
    (PLAIN, conv("dgrad", "2x11x12x24", "24x5x5x4", "--pad 2 --stride 1,2")),
    (PLAIN, conv("dgrad", "2x11x12x8", "16x3x3x1", "--pad 1 --stride 2 --dtype e4m3")),
    (PLAIN, conv("wgrad", "3x15x13x24", "24x3x3x1", "--pad 1 --stride 2")),
    (PLAIN, conv("wgrad", "2x70x16", "32x5x2", "--mode convolution")),
    (PLAIN, conv("wgrad", "2x25x23x2", "16x5x6x2", "--stride 1,4 --pad 2 --mode convolution")),  # folded
    # 32 bits, where an infinity has the sums taken again.
    (SUMS, conv("fprop", "2x13x14x20", "20x3x3x10", "--pad 1 --dtype f32")),
    (PLAIN, conv("fprop", "1x9x17x12", "24x7x5x12", "--pad 2 --stride 2 --dtype tf32")),
    (PLAIN, conv("dgrad", "2x19x21x5", "22x7x7x5", "--pad 3 --stride 2 --dtype f32 --arch sm_80")),
    (PLAIN, conv("wgrad", "3x13x11x74", "20x3x3x37", "--dtype f32 --mode convolution")),
    (PLAIN, conv("wgrad", "2x25x23x3", "40x7x7x3", "--stride 2 --dtype tf32")),
    # A few channels at a time.
    (SUMS, conv("fprop", "3x17x18x102", "12x5x5x102", "--pad 2 --dtype f32")),
    (SUMS, conv("fprop", "3x17x18x204", "12x5x5x204", "--pad 2")),
    (PLAIN, conv("dgrad", "2x19x21x16", "136x7x7x16", "--pad 3 --stride 2")),
]
MMA_SYNC = [
    (PLAIN, "--gemm 3x200x1100 --dtype f32 --layout-b row"),  # warps share the rows
    (PLAIN, "--gemm 25x130x301 --dtype f32 --split-k 2 --split-k-mode serial"),
    (PLAIN, "--gemm 201x9x300 --dtype f32 --layout-a col"),
    (PLAIN, "--gemm 150x100x7 --dtype f32"),  # a quarter of a step
    (PLAIN, "--gemm 150x100x43 --dtype f32 --layout-b row"),
    (PLAIN, "--gemm 150x100x40 --dtype f32 --split-k 2 --stages 4"),
    (PLAIN, "--gemm 2x150x100x100"),  # in units of 8 bytes
    (PLAIN, "--gemm 130x70x75 --dtype bf16 --layout-b row"),  # of 2 and 4
    (PLAIN, "--gemm 130x70x100 --dtype i8 --arch sm_75"),
    (PLAIN, conv("dgrad", "2x11x12x100", "70x3x3x100", "--pad 1")),
    (PLAIN, conv("wgrad", "2x21x12x70", "66x3x3x70", "--pad 1 --dtype f32")),
    (SUMS, conv("wgrad", "2x21x12x24", "66x3x5x12", "--pad 1 --dtype f32 --mode convolution")),  # taps as columns
    (GATED, conv("wgrad", "2x9x12x32", "20x3x3x32", "--stride 2 --dtype i8 --split-k 1")),
]
WGMMA = [  # whole rows are read past a ragged edge, but never past the tensor's end
    (PLAIN, "--gemm 88x200x300 --layout-a col --layout-b row"),
    (PLAIN, "--gemm 3x8x24x70 --layout-a col --layout-b row"),
    (PLAIN, conv("dgrad", "2x10x10x80", "136x3x3x80", "--pad 1")),
    (PLAIN, conv("wgrad", "2x16x16x8", "24x3x3x8", "--pad 1")),
    (PLAIN, conv("wgrad", "64x1x2x8", "8x1x1x8")),
    (PLAIN, conv("dgrad", "2x24x24x24", "72x3x3x24", "--pad 1")),  # whose thin filter is copied
    (NORM, "--gemm 40x920x72 --dtype f32 --tile 128x256x32"),  # which has no room for a cluster's exchange
    # Clusters that share A, some of whose blocks have no columns.
    (SUMS, "--gemm 200x136x200 --tile 128x64x64 --cluster-n 2"),
    ("D = accum + C", "--gemm 300x700x400 --tile 128x256x64 --cluster-n 2 --cluster 2 --layout-a col"),
    (GATED, "--gemm 70x768x200 --tile 64x256x64 --cluster-n 2 --split-k 2 --split-k-mode serial"),
    (PLAIN, conv("fprop", "2x10x10x64", "136x3x3x64", "--pad 1 --tile 128x64x64 --cluster-n 2")),
]
CASES = [
    (mainloop, *case)
    for mainloop, cases in {"stencil": STENCIL, "halo": HALO, "mma.sync": MMA_SYNC, "wgmma": WGMMA}.items()
    for case in cases
]


@pytest.mark.only("sim", "cuda")
@pytest.mark.parametrize(("mainloop", "program", "options"), CASES)
def test_every_fill_passes(on_device, mainloop, program, options):
    report = on_device.json("check", "-e", program, *options.split(), "--mainloop", mainloop)
    assert report["mainloop"] == mainloop


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gemm 8x8x8 --mainloop stencil", "only convolutions"),
        (conv("fprop", "1x8x8x8", "8x3x3x1", "--mainloop stencil --split-k 2"), "only its wgrad splits k"),
        (conv("fprop", "1x8x8x8", "8x3x3x8", "--mainloop halo --dtype i8"), "floats of 16 or 32 bits"),
        (conv("fprop", "1x64x64x8", "64x31x31x8", "--mainloop halo"), "do not fit shared memory"),
        ("--gemm 8x8x8 --prepare B,D", "'D' cannot be prepared"),
    ],
)
def test_what_a_mainloop_cannot_do_is_refused(evtc, options, cause):
    evtc.refuses("explain", "-e", PLAIN, *options.split(), saying=cause)


@pytest.mark.parametrize(
    ("options", "mainloop", "copies"),
    [
        (conv("dgrad", "32x20x20x8", "320x1x1x8"), "mma.sync", False),
        (conv("dgrad", "16x20x20x16", "320x3x3x16", "--pad 1"), "wgmma", True),
        (conv("dgrad", "64x40x40x32", "320x3x3x32", "--pad 1 --stride 2"), "wgmma", False),
        (conv("dgrad", "16x20x20x128", "320x3x3x128", "--pad 1"), "wgmma", False),
        ("--gemm 9000x88x1024 --layout-b row", "wgmma", True),
        ("--gemm 9000x64x1024 --layout-b row", "wgmma", False),
        ("--gemm 300000x48x16", "mma.sync", False),
        ("--gemm 8192x4096x16", "wgmma", False),
    ],
)
def test_short_lines_are_kept_from_tma(evtc, options, mainloop, copies):
    explanation = evtc("explain", "-e", PLAIN, *options.split(), "--arch", "sm_90a").out
    assert f"--mainloop {mainloop} " in explanation
    assert ("are read faster along k" in explanation) == copies


def test_an_epilogue_too_large_for_any_tile_gets_one_of_few_accumulators(evtc):
    norm_gradient = """
        X: bf16[m, n]; Skip: bf16[m, n]; weight: bf16[n]; middle: f32[m, 1]; scale: f32[m, 1]
        x, g = (X - middle) * scale, accum * weight
        D: bf16 = Skip + scale * (g - mean(g, dim=-1, keepdim=True) - x * mean(g * x, dim=-1, keepdim=True))
        W, Bias, S = sum(accum * x, dim=0), sum(accum, dim=0), sum(D, dim=0)
        return D, W, Bias, S
    """
    options = ["--gemm", "16384x768x3072", "--dtype", "bf16", "--arch", "sm_90a"]
    explanation = evtc("explain", "-e", norm_gradient, *options).out
    assert not re.search("--tile 128x192x64 .* pingpong", explanation), explanation
