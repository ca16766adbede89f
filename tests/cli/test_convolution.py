"""Convolutions against NumPy, bit for bit where the arithmetic is exact."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from convolutions import KINDS, MODES, PROBLEMS, Conv
from harness import Case, assert_agrees, few_on_sim, integers, normal, only, rarely_sim
from reference import cast

SAME, STRIDED = PROBLEMS["same"], PROBLEMS["strided"]
SIMULATED_PROBLEMS = [
    ("same", "fprop", "convolution"),
    ("strided", "dgrad", "correlation"),
    ("dilated", "wgrad", "convolution"),
    ("stem", "fprop", "correlation"),
    ("depthwise", "dgrad", "convolution"),
    ("line", "wgrad", "correlation"),
    ("volume", "fprop", "correlation"),
]


def assert_exact(evtc, conv, kind, options=""):
    """The residual shows whether the epilogue reaches elements to which no tap contributes."""
    inputs = {**conv.operands(kind), "C": integers(conv.accum_shape(kind), limit=8)}
    result = evtc.run("D: f32 = accum + C", inputs, options=f"{conv.options(kind)} {options}")
    assert_agrees(result, conv.accum(kind, inputs) + inputs["C"])


@pytest.mark.parametrize(
    ("name", "kind", "mode"), few_on_sim(itertools.product(PROBLEMS, KINDS, MODES), *SIMULATED_PROBLEMS)
)
def test_problems(on_device, name, kind, mode):
    assert_exact(on_device, replace(PROBLEMS[name], mode=mode), kind)


OLDER = itertools.product(["strided", "odd-groups", "volume"], KINDS, ["sm_75", "sm_80"])


@only("sim", "cuda")
@pytest.mark.parametrize(("name", "kind", "arch"), few_on_sim(OLDER, ("strided", "dgrad", "sm_75")))
def test_older_architectures(on_device, name, kind, arch):
    assert_exact(on_device, PROBLEMS[name], kind, f"--arch {arch}")


# Of A and B; of C and D; of accum, where it is asked for.
TYPES = [
    *[("f16", side, accum) for side in ("f16", "f32") for accum in ("f16", "f32")],
    *[(name, name, "") for name in ("f32", "bf16", "i8", "u8")],
    *[("tf32", "f32", ""), ("e4m3", "bf16", ""), ("e5m2", "e4m3", ""), ("i8", "i32", ""), ("i4", "i4", "")],
]
TYPED = [(*types, kind) for types in TYPES for kind in KINDS]


@pytest.mark.parametrize(
    ("operands", "side", "accum", "kind"), few_on_sim(TYPED, ("i8", "i8", "", "dgrad"), ("f32", "f32", "", "wgrad"))
)
def test_types(on_device, operands, side, accum, kind):
    """Sums stay below 2048, which f16 holds exactly, while stores in narrow types saturate."""
    inputs = {**STRIDED.operands(kind, np.float32), "C": integers(STRIDED.accum_shape(kind), np.float32, limit=4)}
    inputs = {name: np.abs(value) if operands == "u8" else value for name, value in inputs.items()}
    options = f"{STRIDED.options(kind)} --dtype {operands} --type C={side} --type D={side}"
    result = on_device.run("D = 2 * accum + C", inputs, options=options + (f" --type accum={accum}" if accum else ""))
    assert_agrees(result, cast(2 * STRIDED.accum(kind, inputs) + inputs["C"], side))


@pytest.mark.parametrize("kind", few_on_sim(KINDS, "fprop"))
def test_a_bias_with_two_outputs(on_device, kind):
    inputs = {**STRIDED.operands(kind), "bias": integers(STRIDED.accum_shape(kind)[-1:], limit=9)}
    z, t = on_device.run("T = accum + bias; Z = relu(T); return Z, T", inputs, "Z T", STRIDED.options(kind))
    expected = STRIDED.accum(kind, inputs) + inputs["bias"]
    assert_agrees(t, expected)
    assert_agrees(z, np.maximum(expected, 0))


EPILOGUES = {
    "residual": ["relu(accum + bias + C)", Case("sigmoid(accum / 16 + bias) * C", ulps=16)],
    "statistics": ["sum(accum, dim=(0, 1, 2))", "sum(accum * C, dim=(0, 1, 2))", "max(accum, dim=(0, 1, 2))"],
    "pooling": ["sum(accum, dim=(1, 2))", "argmax(accum + C, dim=-1)", "min(accum, dim=1)"],
    "position": ["accum + index(0) + 10 * index(1) + 100 * index(2) + 1000 * index(3)", "accum * (random(3) < 0.5)"],
    "layout": ["permute(accum + bias, (0, 3, 1, 2))", "accum[:, ::2, 1:]", "accum[..., ::2] * accum[..., 1::2]"],
}


@pytest.mark.parametrize(("name", "kind"), few_on_sim(itertools.product(EPILOGUES, KINDS), ("statistics", "dgrad")))
def test_epilogues(on_device, name, kind):
    shape = STRIDED.accum_shape(kind)
    inputs = {**STRIDED.operands(kind), "bias": integers(shape[-1:], np.float32), "C": integers(shape, np.float32)}
    values = {**inputs, "accum": STRIDED.accum(kind, inputs)}
    on_device.compare("_unused = bias + C", EPILOGUES[name], inputs, values, STRIDED.options(kind))


@pytest.mark.parametrize("kind", few_on_sim(KINDS, "fprop"))
def test_transforms_leave_the_padding_zero(on_device, kind):
    inputs = SAME.operands(kind)
    inputs |= {"shift": integers(inputs["A"].shape[-1:]), "scale": 2}
    program = "A = relu(A + shift) + 1\nB = B * scale - 1\nD: f32 = accum"
    transformed = {"A": np.maximum(inputs["A"] + inputs["shift"], 0) + 1, "B": inputs["B"] * 2 - 1}
    assert_agrees(on_device.run(program, inputs, options=SAME.options(kind)), SAME.accum(kind, transformed))


SPLITS = itertools.product(KINDS, [2, 5, 201], ["serial", "parallel"])


@only("sim", "cuda")
@pytest.mark.parametrize(
    ("kind", "slices", "mode"), few_on_sim(SPLITS, ("dgrad", 2, "serial"), ("wgrad", 5, "parallel"))
)
def test_split_k_sums_before_the_epilogue(on_device, kind, slices, mode):
    inputs = STRIDED.operands(kind)
    options = f"{STRIDED.options(kind)} --split-k {slices} --split-k-mode {mode}"
    d, s = on_device.run("D: f32 = relu(accum + 1); S = sum(D, dim=(0, 1, 2)); return D, S", inputs, "D S", options)
    expected = np.maximum(STRIDED.accum(kind, inputs) + 1, 0)
    assert_agrees(d, expected)
    assert_agrees(s, expected.sum(axis=(0, 1, 2)))


@pytest.mark.parametrize("kind", few_on_sim(KINDS))
def test_files_in_fortran_order(on_device, kind):
    inputs = {name: np.asfortranarray(value) for name, value in STRIDED.operands(kind).items()}
    assert_agrees(on_device.run("D = accum", inputs, options=STRIDED.options(kind)), STRIDED.accum(kind, inputs))


PLACES = [
    "--place A=pad8 --place B=pad8 --place C=pad8 --place D=pad16",
    "--place A=step2,flip1 --place B=offset1 --place C=zero0 --place D=fortran",
    "--in-place D=C",
]


@only("sim", "cuda")
@pytest.mark.parametrize(("kind", "places"), few_on_sim(itertools.product(KINDS, PLACES), ("dgrad", PLACES[0])))
def test_strided_views(on_device, kind, places):
    on_device("check", "-e", "D = relu(accum + C)", *STRIDED.options(kind).split(), *places.split())


@pytest.mark.parametrize("kind", few_on_sim(KINDS))
@pytest.mark.parametrize(
    "shapes", [((0, 4, 4, 8), (8, 3, 3, 8)), ((2, 4, 4, 0), (8, 3, 3, 0)), ((2, 4, 4, 8), (0, 3, 3, 8))]
)
def test_no_images_channels_or_filters(on_device, kind, shapes):
    assert_exact(on_device, Conv(*shapes), kind)


BLOCKS = {
    "plane": Conv((2, 5, 6, 128), (64, 3, 2, 128), pad=1, stride=(1, 2)),
    "line": Conv((2, 9, 64), (128, 3, 64), pad=1),
    "grouped-volume": Conv((1, 3, 4, 3, 128), (128, 2, 2, 1, 64), groups=2),
}
INTERLEAVED = [(name, kind, *types) for name in BLOCKS for kind in KINDS for types in [("i8", 32), ("i4", 64)]]


@pytest.mark.parametrize(
    ("name", "kind", "dtype", "interleave"),
    few_on_sim(INTERLEAVED, ("plane", "fprop", "i8", 32), ("line", "dgrad", "i4", 64)),
)
def test_interleaved_layouts(on_device, name, kind, dtype, interleave):
    conv = BLOCKS[name]
    shape = conv.accum_shape(kind)
    inputs = {**conv.operands(kind, np.int8, 7), "bias": integers(shape[-1:], np.int32), "C": integers(shape, np.int8)}
    program = f"D: {dtype} = (accum + bias) // 64 + C; E = accum; S = max(accum, dim=0)"
    options = f"{conv.options(kind)} --dtype {dtype} --type C={dtype} --interleave {interleave}"
    d, e, s = on_device.run(program, inputs, "D E S", options)
    accum = conv.accum(kind, inputs)
    assert_agrees(d, cast((accum + inputs["bias"]) // 64 + inputs["C"], dtype))
    assert_agrees(e, accum)
    assert_agrees(s, accum.max(axis=0))


@only("sim", "cuda")
@rarely_sim
def test_interleaved_in_place(on_device):
    words = [*BLOCKS["plane"].options("fprop").split(), "--dtype", "i8", "--interleave", "32", "--in-place", "D=C"]
    on_device("check", "-e", "D = accum + C", *words)
    on_device.refuses("check", "-e", "D = accum + C[:, ::-1]", *words, saying="cannot share the memory")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("storage", ["", "--interleave 32"])
def test_against_judges_plain_files(evtc, kind, storage):
    conv = BLOCKS["plane"]
    inputs = conv.operands(kind, np.int8, 100)
    theirs = conv.accum(kind, inputs).astype(np.int32)
    words = ["check", "-e", "D = accum", *conv.options(kind).split(), *storage.split(), *evtc.bind(inputs)]
    evtc(*words, *evtc.bind({"D": theirs}, "--against"))
    theirs[1, 2, 1, 37] += 1
    assert evtc.json(*words, *evtc.bind({"D": theirs}, "--against"), status=1)["runs"][0]["outputs"][0]["wrong"] == 1


def pytorch_accum(conv, kind, inputs):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    given = dict(zip({"fprop": "xw", "dgrad": "yw", "wgrad": "yx"}[kind], inputs.values(), strict=True))
    x, w, y = (torch.tensor(given.get(role, np.zeros(conv.shapes[role]))).double().requires_grad_() for role in "xwy")
    spatial = tuple(range(1, x.dim() - 1))
    padded = torch.nn.functional.pad(x.movedim(-1, 1), [side for pair in reversed(conv.pads) for side in pair])
    taps = (w.flip(spatial) if conv.mode == "convolution" else w).movedim(-1, 1)
    convolve = getattr(torch.nn.functional, f"conv{len(spatial)}d")
    result = convolve(padded, taps, None, conv.stride, 0, conv.dilation, conv.groups).movedim(1, -1)
    if kind != "fprop":
        (result,) = torch.autograd.grad(result, x if kind == "dgrad" else w, y)
    return result.detach().numpy()


@rarely_sim
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["strided", "dilated", "odd-groups", "depthwise", "line", "volume"])
def test_pytorch_agrees(on_device, name, kind):
    for mode in MODES:
        conv = replace(PROBLEMS[name], mode=mode)
        inputs = {name: normal(value.shape) for name, value in conv.operands(kind).items()}
        expected = pytorch_accum(conv, kind, inputs)
        assert_agrees(on_device.run("D = accum", inputs, options=conv.options(kind)), expected, atol=1e-3)


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


@rarely_sim
def test_dilation_shrinks_the_output(on_device):
    inputs = {"A": ones(1, 8, 8, 1), "B": ones(1, 3, 3, 1)}
    assert_agrees(on_device.run("D = accum", inputs, options="--conv fprop --dilation 2"), np.full((1, 4, 4, 1), 9))


@pytest.mark.parametrize(("mode", "expected"), few_on_sim([("correlation", (21, 32)), ("convolution", (12, 23))]))
def test_the_mode_mirrors_depth_too(on_device, mode, expected):
    inputs = {"A": np.float16([1, 2, 3]).reshape(1, 3, 1, 1, 1), "B": np.float16([1, 10]).reshape(1, 2, 1, 1, 1)}
    result = on_device.run("D = accum", inputs, options=f"--conv fprop --mode {mode}")
    assert_agrees(result, np.reshape(expected, (1, 2, 1, 1, 1)))


@only("sim", "cuda")
def test_gaps_between_output_rows_are_left_alone(on_device):
    """The checker marks the gaps, and fails if a mark changes."""
    words = "--conv fprop --input 1x4x5x1 --filter 1x1x3x1 --pad 0,1 --dtype f32 --place D=pad3"
    on_device("check", "-e", "D = accum[..., 0]", *words.split())


@pytest.mark.parametrize("channels", few_on_sim([3, 7], 7))
def test_a_filter_of_one_tap_and_few_channels(on_device, channels):
    assert_exact(on_device, Conv((2, 9, 9, channels), (160, 1, 1, channels)), "fprop")


@rarely_sim
def test_dgrad_with_odd_channels(on_device):
    conv = Conv((1, 8, 8, 90), (45, 2, 2, 90), pad=1, stride=2)
    assert_exact(on_device, conv, "dgrad")
    if on_device.device != "cpu":
        on_device("check", "-e", "D = accum", *conv.options("dgrad").split())


@rarely_sim
@pytest.mark.parametrize("slices", [1, 8, 64])
def test_a_long_reduction(on_device, slices):
    inputs = {"A": ones(32, 56, 56, 8), "B": ones(32, 56, 56, 8)}
    result = on_device.run("D: f32 = accum", inputs, options=f"--conv wgrad --filter 8x1x1x8 --split-k {slices}")
    assert_agrees(result, np.full((8, 1, 1, 8), 100352))


@rarely_sim
@pytest.mark.parametrize("storage", ["", "--interleave 32"])
def test_interleaving_keeps_the_order_of_channels(on_device, storage):
    inputs = {"A": integers((2, 3, 3, 64), np.int8, 100), "B": np.eye(64, dtype=np.int8).reshape(64, 1, 1, 64)}
    inputs["bias"] = np.arange(64, dtype=np.int32)
    result = on_device.run("D = accum + bias", inputs, options=f"--conv fprop {storage}")
    assert_agrees(result, inputs["A"] + inputs["bias"])
