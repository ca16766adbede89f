"""The lists of shapes, the configurations that are timed on them, and problems of ten times the size."""

import pytest
from configurations import configuration_variants, split_counts
from shapes import load_shapes
from workload import load_workload, tenfold, workload_names


def test_the_lists_share_no_problem_with_each_other_and_one_with_the_workloads():
    models, fitting = load_shapes("models"), load_shapes("fitting")
    problems = [shape.problem for shape in models + fitting]
    assert len(models) == 60
    assert len({shape.name for shape in models + fitting}) == len(set(problems)) == len(problems)
    workloads = {load_workload(name).problem for name in workload_names()}
    shared = [shape.name for shape in models + fitting if shape.problem in workloads]
    assert shared == ["llama-qkv-m8192"]  # with qkv-rope and qkv-cache, as docs/results.md says


def test_every_shape_can_be_planned():
    for shape in load_shapes("models") + load_shapes("fitting"):
        assert shape.plan("arch=sm_90a").outputs[0].shape == shape.problem.accum_shape, shape.name


def test_a_list_saved_on_windows_is_read_and_filtered(tmp_path):
    path = tmp_path / "mine.txt"
    path.write_bytes(b"\xef\xbb\xbf# mine\r\n\r\n\tup-1 --gemm 1x8x16 # small\r\ndown --gemm 1x16x8\r\n")
    assert [(each.name, each.problem.sizes) for each in load_shapes(str(path), ["up"])] == [("up-1", (1, 8, 16))]
    with pytest.raises(ValueError, match="starts with 'across'"):
        load_shapes(str(path), ["across"])


def test_each_listed_configuration_is_a_variant_that_evtc_takes():
    (shape,) = load_shapes("fitting", ["t5-down-m96"])
    variants = configuration_variants(shape, 90, 132)
    assert "mainloop=wgmma,tile=128x128x64,schedule=pingpong,cluster=1,split-k=1" in variants
    for variant in variants:
        assert bool(shape.plan(f"arch=sm_90a,{variant}").workspace_size()) != variant.endswith("split-k=1")


@pytest.mark.parametrize(
    ("name", "counts"), [("plain-4096", [1]), ("split-k", [1, 16, 33]), ("conv-wgrad", [1, 7, 14])]
)
def test_splits_fill_the_gpu_and_half_of_it(name, counts):
    assert split_counts(load_workload(name).problem, [128, 128, 64], 132) == counts


@pytest.mark.parametrize(
    ("name", "problem"),
    [("decode", "160x14336x4096"), ("attention-scores", "64x10240x1024x128"), ("conv-late", "fprop 1280x14x14x256")],
)
def test_tenfold_grows_m_alone(name, problem):
    assert str(tenfold(load_workload(name)).problem) == problem
