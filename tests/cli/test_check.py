"""check, on our kernels and on results from elsewhere."""

import re
import shlex
import subprocess

import ml_dtypes
import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, normal, only, rarely_sim

RELU = "D = relu(accum + alpha) + C"
kernels = only("sim", "cuda")


@kernels
def test_with_no_problem_a_small_ragged_one_is_checked_with_several_fills(on_device):
    report = on_device.json("check", "-e", RELU)
    assert (report["device"], report["failure"], report["kernels"]) == (on_device.device, None, 1)
    m, n = report["signature"][-1]["shape"]
    assert m % 64 and n % 64
    assert len({run["fill"] for run in report["runs"]}) > 1
    for run in report["runs"]:
        (output,) = run["outputs"]
        assert (run["ok"], output["name"], output["count"], output["wrong"]) == (True, "D", m * n, 0)


@only("sim")
def test_without_a_gpu_check_simulates_and_says_so(evtc, device):
    done = evtc("check", "-e", RELU, "--fill", "integer")
    assert f"--device {device}" in done.err
    assert re.search(r"^signature\n.*alpha: f32.*\nok on sim\n$", done.out, re.DOTALL)


@pytest.mark.parametrize("dtype", ["f16", "f32", "e4m3", "i4"])
@pytest.mark.parametrize("layouts", ["", "--layout-a col --layout-b row"])
def test_the_picked_problem_has_aligned_rows(evtc, dtype, layouts):
    report = evtc.json("emit", "-e", RELU, "--format", "ir", "--dtype", dtype, *layouts.split())
    bits = int(dtype[1:]) if dtype != "e4m3" else 8
    assert all(max(operand["strides"]) * bits % 128 == 0 for operand in report["signature"][:2])


@kernels
@pytest.mark.parametrize("reference", few_on_sim(["host", "device"], "host"))
def test_fills_the_seed_and_given_inputs_reach_the_checker(on_device, reference):
    options = f"--fill Gaussian,uniform --fill sparse --seed 77 --in alpha=2 --reference {reference}"
    runs = on_device.json("check", "-e", RELU, *options.split())["runs"]
    assert {run["fill"] for run in runs} == {"gaussian", "sparse", "uniform"}
    assert runs[0]["seed"] == 77
    assert {run["reference"] for run in runs} - {"cache"} == {reference}


@kernels
def test_a_dump_holds_files_that_numpy_reads(on_device):
    report = on_device.json("check", "-e", RELU, "--fill", "integer", "--in", "alpha=1.5", "--dump", "saved")
    folder = on_device.folder / report["dump"]
    a, b, c = (np.float64(np.load(folder / f"{name}.npy")) for name in "ABC")
    results = list(folder.glob("D*.npy"))
    assert len(results) >= 2
    for path in results:
        assert_agrees(np.load(path), np.maximum(a @ b + 1.5, 0) + c, rtol=2**-10)
    assert list(folder.glob("*.cu"))


def run_repeating_command(evtc, output):
    command = re.search(r"\S*evtc\S* check .*", output, re.DOTALL).group().removesuffix("\n")
    return subprocess.run(command, shell=True, cwd=evtc.folder, env=evtc.environment, capture_output=True, text=True)


@kernels
def test_a_failure_gives_the_command_that_repeats_it(on_device):
    program = 'D: f32 = tanh(accum)  # it\'s "quoted", $HOME\n'
    report = on_device.json("check", "-", "--atol", "0", "--gemm", "40x48x200", stdin=program.encode(), status=1)
    failed = report["runs"][-1]
    assert failed["outputs"][0]["wrong"] > 0
    assert shlex.quote(program).replace("'\"'\"'", "'\\''") in report["failure"]
    again = run_repeating_command(on_device, report["failure"].removesuffix("\n") + " --json")
    assert again.returncode == 1
    assert f'"wrong": {failed["outputs"][0]["wrong"]},' in again.stdout


@pytest.fixture
def theirs(evtc):
    """A command that judges D.npy, and the right result for it."""
    inputs = {"A": normal((33, 50), np.float16), "B": normal((50, 40), np.float16), "C": normal((33, 40), np.float16)}
    a, b, c = map(np.float32, inputs.values())
    words = ["check", "-e", RELU, *evtc.bind({**inputs, "alpha": 1.5}), "--against", "D=D.npy"]
    return words, np.float16(np.maximum(a @ b + 1.5, 0) + c)


@pytest.mark.parametrize("save", [np.asarray, np.asfortranarray, np.float32, np.float64])
def test_a_right_result_from_elsewhere_passes(evtc, theirs, save):
    words, result = theirs
    evtc.bind({"D": save(result)})
    assert evtc.json(*words)["device"] == "cpu"


@pytest.mark.parametrize(("value", "shown"), [(100, 100), (np.nan, "nan"), (-np.inf, "-inf")])
def test_one_wrong_element_is_found(evtc, theirs, value, shown):
    words, result = theirs
    result[32, 7] = value
    evtc.bind({"D": result})
    output = evtc.json(*words, status=1)["runs"][0]["outputs"][0]
    assert (output["wrong"], output["worst"]["index"], output["worst"]["result"]) == (1, [32, 7], shown)
    assert evtc(*words, status=1).out.endswith("FAILED\n")


def test_tolerances_replace_the_derived_bounds(evtc, theirs):
    words, result = theirs
    evtc.bind({"D": result * np.float16(1.05)})
    for options, status in {
        "": 1,
        "--rtol 0.06 --atol 1e-3": 0,
        "--rtol 0.04": 1,
        "--atol 5": 0,
        "--atol 0.1": 1,
    }.items():
        evtc(*words, *options.split(), status=status)


def test_a_value_that_the_output_cannot_hold_is_not_cast_into_a_right_one(evtc):
    inputs = evtc.bind({"A": np.float16([[1000]]), "B": np.float16([[1]])})
    for value, status in {448: 0, 1000: 1}.items():
        evtc(
            "check",
            "-e",
            "D: e4m3 = accum",
            *inputs,
            *evtc.bind({"D": np.float32([[value]])}, "--against"),
            status=status,
        )


def test_against_refuses_what_cannot_be_judged(evtc, theirs):
    words, result = theirs
    evtc.bind({"D": result.T})
    evtc.refuses(*words, saying=["(40, 33)", "(33, 40)"])
    evtc.refuses(*words[:-1], "E=D.npy", saying="no output 'E'")
    evtc.refuses(*words[:-4], *words[-2:], saying="missing input 'alpha'")


@kernels
@rarely_sim
def test_a_check_that_proved_little_says_so(on_device):
    assert on_device.json("check", "-e", "D = relu(accum - 1e30)", status=5)["weakness"]
    assert "INCONCLUSIVE" in on_device("check", "-e", "D = accum * 0", "--gemm", "8x8x8", "--configs", status=5).out


def test_bounds_that_allow_all_zeros_give_no_success(evtc):
    a, b = np.random.default_rng(0).normal(size=(2, 8, 4096)).astype("f4")
    words = [*evtc.bind({"A": a, "B": b.T}), *evtc.bind({"D": np.zeros((8, 8), "f4")}, "--against")]
    assert "its product is zero" in evtc("check", "-e", "D = accum", "--dtype", "e4m3", *words, status=1).out
    assert "proved little" in evtc("check", "-e", "D = sin(16 * accum)", "--dtype", "e4m3", *words, status=5).out
    a, b = (np.float32(x.astype(ml_dtypes.float8_e4m3fn)) for x in (a, b))
    evtc.bind({"D": np.float32((a @ b.T).astype(ml_dtypes.bfloat16))})
    assert "100% unchecked, error 0.0" in evtc("check", "-e", "D = accum", "--dtype", "e4m3", *words).out


@pytest.mark.parametrize("columns", [64, 96])
def test_a_norm_by_running_means_raises_no_false_alarm(evtc, columns):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    a, b = (np.random.default_rng(1).integers(-3, 4, shape).astype("f4") for shape in [(64, 32), (32, columns)])
    program = "c = accum - mean(accum, dim=-1, keepdim=True); D = c * rsqrt(mean(c * c, dim=-1, keepdim=True) + 1e-5)"
    normed = torch.nn.functional.layer_norm(torch.tensor(a @ b), [columns]).numpy()
    for result, status in [(normed, 0), (normed * np.float32(1.0001), 1)]:
        evtc(
            "check", "-e", program, *evtc.bind({"A": a, "B": b}), *evtc.bind({"D": result}, "--against"), status=status
        )
