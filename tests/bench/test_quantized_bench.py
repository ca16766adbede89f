"""bench/quantized.py, with tiny problems, and the CPU in the place of the GPU."""

import itertools
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch", reason="the benchmark needs PyTorch")

import quantized  # noqa: E402
import quantized_contenders  # noqa: E402
import quantized_costs  # noqa: E402
import quantized_trials  # noqa: E402
import quantized_weights  # noqa: E402
from host_lap import HostLap  # noqa: E402
from quantized_cases import CASES, Goal  # noqa: E402
from quantized_costs import Costs  # noqa: E402
from quantized_trials import Trial  # noqa: E402
from timing import QUICK  # noqa: E402

SIZES = {"weights": (3, 16, 256), "gpt-oss": (2, 64, 32)}
TINY = {
    case.kind: replace(case, **dict(zip("mnk", SIZES.get(case.kind, (16, 256, 256)), strict=True))) for case in CASES
}
TINY["gpt-oss"] = replace(TINY["gpt-oss"], experts=16)


@pytest.fixture(autouse=True)
def on_host(monkeypatch):
    monkeypatch.setattr(quantized_trials, "Lap", HostLap)
    monkeypatch.setattr(quantized_trials, "set_count", lambda _: 1)
    monkeypatch.setitem(sys.modules, "humming.layer", None)


def measured(kind, *contenders):
    trials = [Trial(TINY[kind], goal) for goal in TINY[kind].goals if goal.contender in (contenders or goal)]
    settled = [each for each in quantized_trials.measure_case(trials, QUICK, "cpu") if isinstance(each, Trial)]
    return {each.goal.contender: each.status for each in settled}


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        ("weights", {"humming": "skipped"}),
        ("fp8", {"bare": "unchecked", "cublaslt": "skipped"}),
        ("fp8-groups", {"bare": "unchecked"}),
        ("fp8-swiglu", {"bare": "unchecked"}),
        ("gpt-oss", {"read": "unchecked"}),
    ],
)
def test_every_contender_agrees_with_its_reference(kind, others):
    assert measured(kind) == {goal.contender: "ok" for goal in TINY[kind].goals} | others


@pytest.mark.parametrize("kind", ["fp8", "fp8-groups", "fp8-swiglu"])
def test_a_scale_from_the_wrong_block_is_noticed(kind, monkeypatch):
    programs = quantized_contenders.FP8_PROGRAMS
    monkeypatch.setitem(programs, kind, programs[kind].replace("scale_b=sb", "scale_b=sb[..., ::-1, :]"))
    assert measured(kind, "evtc") == {"evtc": "wrong"}


def test_swapped_nibbles_are_noticed(monkeypatch):
    real = quantized_weights.random_codes

    def swapped(*arguments):
        codes, packed = real(*arguments)
        return codes, packed << 4 | packed >> 4

    monkeypatch.setattr(quantized_weights, "random_codes", swapped)
    assert set(measured("weights", "int4", "int4-zeros", "mxfp4", "nvfp4").values()) == {"wrong"}
    assert measured("gpt-oss", "evtc") == {"evtc": "wrong"}


def test_cublaslt_gets_scales_in_the_layouts_that_it_demands(monkeypatch):
    def scaled_mm(a, b, sa, sb, out_dtype):
        assert (a.stride(), b.stride(), sa.stride(), sb.stride()) == ((256, 1), (1, 256), (1, 16), (1, 2))
        right = b.float() * sb.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return (a.float() * sa.repeat_interleave(128, 1) @ right).to(out_dtype)

    monkeypatch.setattr(torch, "_scaled_mm", scaled_mm)
    assert measured("fp8", "cublaslt") == {"cublaslt": "ok"}


@pytest.mark.parametrize(("factor", "status"), [(1, "ok"), (0.5, "wrong")])
def test_humming_may_round_the_weights_again(monkeypatch, factor, status):
    class HummingLayer(torch.nn.Module):
        def __init__(self, shape_n, shape_k, weight_config, torch_dtype):
            super().__init__()

        def load_from_unquantized(self, weight):
            self.groups = weight.unflatten(1, (-1, 128))

        def transform(self):
            steps = self.groups.abs().amax(-1, keepdim=True) / 7
            self.weight = ((self.groups / steps).round() * steps).flatten(1)

        def forward(self, x):
            return factor * x @ self.weight.T

    monkeypatch.setitem(sys.modules, "humming.layer", SimpleNamespace(HummingLayer=HummingLayer))
    assert measured("weights", "humming") == {"humming": status}


def test_only_the_chosen_experts_weights_are_read():
    (buffer,) = quantized_contenders.contender_of(replace(TINY["gpt-oss"], m=1), "read", {}, "cpu").make().args
    assert buffer.nbytes == 4 * (3 * 64 * 32) * 17 // 32


def test_a_target_is_over_its_own_baseline_and_needs_right_results():
    goals = {"bare": Goal("bare"), "int4": Goal("int4", target=0.3), "mxfp4": Goal("mxfp4", "int4", 1.1)}

    def short(status="ok", **times):
        case = [Trial(CASES[0], goals[name], "default", status, "", time) for name, time in times.items()]
        return [each.goal.contender for each in case if quantized.is_short(each, case)]

    assert short(bare=100, int4=30, mxfp4=32) == []
    assert short(bare=100, int4=31, mxfp4=32) == ["int4"]
    assert short(bare=100, int4=20, mxfp4=23) == ["mxfp4"]
    assert short("wrong", bare=100, int4=30) == short(int4=30) == ["int4"]


def test_compiles_are_the_caches_entries(tmp_path, monkeypatch):
    spent = []

    def call(m):
        if m in (1, 9):
            (tmp_path / str(m)).mkdir()
            (tmp_path / str(m) / "entry").touch()
        spent.append({1: 2, 5: 7, 9: 1}.get(m, 0))

    monkeypatch.setattr(quantized_costs, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    assert quantized_costs.compile_times(call, range(1, 12), tmp_path) == (2, 2)


def test_memory_is_for_one_layer_over_its_checkpoint(monkeypatch):
    nbytes, held = 16 * 128 // 2 + 16 * 2, itertools.count(5000, 2 * (16 * 128 // 2 + 16 * 2))
    settings = {"SWEPT_SHAPE": (8, 128), "WEIGHED_SHAPE": (16, 128), "MOST_ROWS": 4, "ROWS": (1, 4)}
    settings |= {"held_bytes": lambda: next(held), "peak_bytes": lambda call: call().nbytes + nbytes // 4}
    for name, value in settings.items():
        monkeypatch.setattr(quantized_costs, name, value)
    monkeypatch.setenv("EVTC_CACHE_DIR", "restored afterwards")
    costs = quantized_costs.costs_of("int4", "cpu")
    assert (costs.kept, costs.workspace, costs.missed) == (2, 0.25, ["kept"])


@pytest.fixture
def command(monkeypatch, capsys):
    def in_this_process(measure, rows):
        if measure is quantized_costs.measure:
            yield Costs(rows[0].weights, "ok", "", 9 if rows[0].weights == "i8" else 8, 1.5, 1.01, 0)
            return
        for _, case in itertools.groupby(rows, lambda trial: trial.case):
            messages = quantized_trials.measure_case(list(case), *measure.args, "cpu")
            yield from (each for each in messages if isinstance(each, Trial))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["quantized.py", *words])
        return quantized.main(), [line.split() for line in capsys.readouterr().out.splitlines()]

    monkeypatch.setattr(quantized, "CASES", tuple(TINY.values()))
    monkeypatch.setattr(quantized, "require_gpu", lambda _: None)
    monkeypatch.setattr(quantized, "supervise", in_this_process)
    return run


def test_the_command_prints_a_line_for_each_contender_and_variant(command, tmp_path):
    status, lines = command("fp8-16x", "--quick", "--variant=split_k=2", f"--output={tmp_path / 'rows'}")
    assert [line[1:7] for line in lines[1:5]] == [
        ["bare", "1000.0", "1.000", "bare", "-"],
        ["cublaslt", "-", "-", "bare", "-", "skipped:"],
        ["evtc", "1000.0", "1.000", "bare", "0.93", "short"],
        ["evtc", "1000.0", "1.000", "bare", "0.93", "split_k=2"],
    ]
    assert (status, lines[-1][2:]) == (1, ["0", "of", "1"])
    assert [json.loads(line)["status"] for line in (tmp_path / "rows").read_text().splitlines()][1:3] == [
        "skipped",
        "ok",
    ]
    assert command("fp8-swiglu", "--quick")[0] == 0


def test_the_command_gives_each_formats_costs(command):
    status, lines = command("costs")
    assert (status, lines[5]) == (1, ["i8", "9", "1.50", "1.010", "0.000", "short:", "compiles"])
    assert command("costs", "--skip=i8")[0] == 0


def test_an_unknown_problem_is_refused_by_name(command, capsys):
    with pytest.raises(SystemExit):
        command("int3")
    assert "'int3' is not costs, and begins none of weights-3x16x256" in capsys.readouterr().err
