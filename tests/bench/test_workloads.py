"""The benchmark's reading of workloads, and its plans."""

import numpy as np
import pytest
from plans import is_refusal
from workload import load_workload, variant_options, workload_names

import evtc


@pytest.mark.parametrize("name", workload_names())
def test_every_workload_can_be_planned(name):
    workload = load_workload(name)
    plan = workload.plan("arch=sm_90a")
    assert [(each.name, each.type_name) for each in plan.inputs[:2]] == [("A", workload.dtype), ("B", workload.dtype)]
    assert "__global__" in plan.source()


def test_a_written_product_has_the_declared_shapes_in_the_operands_layouts():
    plan = load_workload("lora", ["--gemm", "8x24x80"]).plan()
    assert {each.name: (each.shape, each.strides) for each in plan.inputs} == {
        "A": ((8, 64), (64, 1)),
        "B": ((64, 24), (1, 64)),
        "U": ((8, 16), (16, 1)),
        "V": ((16, 24), (1, 16)),
    }


def test_sizes_that_a_written_product_cannot_have_are_refused():
    with pytest.raises(evtc.Error, match="n = 24, but 25"):
        load_workload("swiglu-pair", ["--gemm", "8x25x64"]).plan()


def test_a_plan_computes_a_product():
    plan = load_workload("full-precision", ["--gemm", "2x3x5x4", "--layout-a", "col"]).plan()
    a = np.arange(24, dtype=np.float32).reshape(2, 4, 3).transpose(0, 2, 1)
    b = np.arange(-20, 20, dtype=np.float32).reshape(2, 5, 4).transpose(0, 2, 1)
    c, d = np.ones((2, 3, 5), np.float32), np.zeros((2, 3, 5), np.float32)
    arrays = {"A": a, "B": b, "C": c, "D": d, "alpha": np.array(2, np.float32), "beta": np.array(3, np.float32)}
    plan.interpret([each.at(arrays[each.name].ctypes.data, False) for each in plan.inputs + plan.outputs])
    np.testing.assert_array_equal(d, np.maximum(2 * (a @ b) + 3, 0))


def test_a_plan_computes_a_convolution(tmp_path):
    path = tmp_path / "mine.evt"
    path.write_text("# options: --conv dgrad --input 1x6x1 --filter 1x2x1 --pad 1 --stride 2 --dilation 2\nD = accum")
    plan = load_workload(str(path), ["--dtype", "f32"]).plan()
    arrays = {"A": np.float32([1, 2, 3]), "B": np.float32([1, 10]), "D": np.ones(6, np.float32)}
    plan.interpret([each.at(arrays[each.name].ctypes.data, False) for each in plan.inputs + plan.outputs])
    np.testing.assert_array_equal(arrays["D"], [0, 12, 0, 23, 0, 30])


def test_an_impossible_variant_is_refused_as_an_argument():
    with pytest.raises(evtc.Error) as caught:
        load_workload("plain-4096").plan("tile=7x7x7")
    assert is_refusal(caught.value)


def test_later_variants_override_earlier_ones():
    options = variant_options("stages=3,cluster=2", "Tile=128X192x64,schedule=PingPong,split-k=4,stages=5,arch=sm_80")
    expected = {"tile": [128, 192, 64], "stages": 5, "cluster": 2, "split_k": 4, "schedule": "pingpong"}
    assert options == {**expected, "arch": "sm_80", "tuning": "off"}


@pytest.mark.parametrize(
    ("variant", "cause"),
    [("tiles=1", "'tiles' is not one of"), ("tile=128x128", "MxNxK"), ("schedule=fast", "pingpong")],
)
def test_a_misspelt_variant_names_the_cause(variant, cause):
    with pytest.raises(ValueError, match=cause):
        variant_options(variant)


def test_a_file_saved_on_windows_gives_its_options(tmp_path):
    path = tmp_path / "mine.evt"
    path.write_bytes(b"\xef\xbb\xbf# options: --gemm 8x16x32 --dtype BF16 --type D=f32 --math precise\r\nD = accum\r\n")
    workload = load_workload(str(path), ["--gemm", "64x16x32"])
    assert (workload.problem.sizes, workload.dtype, workload.settings) == ((64, 16, 32), "bf16", "math=precise")
    assert workload.plan().outputs[0].type_name == "f32"


def test_a_file_without_a_size_is_refused(tmp_path):
    path = tmp_path / "mine.evt"
    path.write_text("D = accum\n")
    with pytest.raises(ValueError, match="--gemm"):
        load_workload(str(path))
