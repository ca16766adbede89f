"""bench/experts.py, with tiny layers, and the CPU in the place of the GPU."""

import itertools
import json
import sys
from dataclasses import replace
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="the benchmark needs PyTorch")

import expert_layers  # noqa: E402
import expert_trials  # noqa: E402
import experts  # noqa: E402
from expert_layers import LAYERS, Layer, with_evtc  # noqa: E402
from expert_trials import Trial  # noqa: E402
from host_lap import HostLap  # noqa: E402
from supervisor import supervise  # noqa: E402
from timing import QUICK  # noqa: E402

TINY = Layer("tiny", 32, 16, 6, 2, tokens=21)
TINY_GPT_OSS = replace(TINY, name="gpt-oss-tiny")


@pytest.fixture(autouse=True)
def on_host(monkeypatch):
    monkeypatch.setattr(expert_trials, "Lap", HostLap)
    monkeypatch.setattr(expert_trials, "peak_bytes", lambda call: sum(each.nbytes for each in call().values()))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


def measured(layer, trains, *contenders):
    trials = [Trial(layer, trains, contender) for contender in contenders]
    return [each for each in expert_trials.measure_case(trials, QUICK, 3, "cpu") if isinstance(each, Trial)]


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("layer", [TINY, TINY_GPT_OSS, replace(TINY, tokens=1, chosen=1)], ids=str)
def test_every_contender_agrees_with_the_reference(layer, trains):
    trials = measured(layer, trains, "evtc", *experts.PEERS)
    assert [(each.status, each.note, each.time_us) for each in trials] == [("ok", "", 1000)] * 3


@pytest.mark.parametrize("name", ["output", *expert_layers.LEARNED])
def test_one_wrong_token_or_expert_is_noticed(name):
    torch.manual_seed(0)
    x = expert_layers.parameters_of(TINY, "cpu") | expert_layers.batch_of(TINY, "cpu")
    expert_layers.route(TINY, x, 0)
    results = expert_layers.step(with_evtc, TINY, x, trains=True)
    largest = int(results[name].flatten(1).norm(dim=1).argmax())
    results[name][largest] *= 0.9
    (complaint,) = expert_layers.complaints(expert_layers.reference(TINY, x, trains=True), results)
    assert complaint.endswith(f"{name} is wrong in 1 of {len(results[name])}, first at {largest}")


def test_a_graph_that_keeps_its_first_routing_is_wrong(monkeypatch):
    kept = {}

    def stale(layer, x):
        return with_evtc(layer, x | kept.setdefault(id(x), {"indices": x["indices"].clone()}))

    monkeypatch.setattr(expert_layers, "with_evtc", stale)
    (trial,) = measured(TINY, False, "evtc")
    assert (trial.status, trial.note[:19]) == ("wrong", "the output is wrong")


def test_a_result_whose_last_bit_changes_is_wrong(monkeypatch):
    calls = itertools.count()

    def unsteady(layer, x):
        return (with_evtc(layer, x).view(torch.int16) ^ (next(calls) == 3)).view(torch.bfloat16)

    monkeypatch.setattr(expert_layers, "with_evtc", unsteady)
    (trial,) = measured(TINY, False, "evtc")
    assert (trial.status, trial.note) == ("wrong", "repeat 2 gives other bits for output")


def test_the_layers_differ_and_suit_grouped_mm():
    assert len({(each.size, each.width, each.experts, each.chosen) for each in LAYERS}) == len(LAYERS) == 20
    assert (min(each.tokens for each in LAYERS), max(each.tokens for each in LAYERS)) == (1, 32768)
    assert all(each.size % 8 == each.width % 8 == 0 for each in LAYERS)  # rows start on 16 bytes


def timed(layer, contender, time_us, peak_bytes=100, status="ok"):
    return Trial(layer, False, contender, status, "", time_us, peak_bytes)


def test_a_lead_is_over_the_best_peer_that_is_right():
    won = [timed(TINY, "evtc", 10), timed(TINY, "eager", 40), timed(TINY, "compiled", 5, status="wrong")]
    lost = [timed(TINY, "evtc", 10), timed(TINY, "eager", 40), timed(TINY, "compiled", 2.5)]
    summary = "forward, 2 layers: geometric mean 1.00 of the best peer's speed, 1 under 1, worst 0.25"
    assert experts.speed_verdict([won, lost]) == ([summary], False)
    assert experts.speed_verdict([won])[1]
    assert "4.00\n    compiled: wrong" in experts.case_text(won)


@pytest.mark.parametrize(("time_us", "peak_bytes", "is_met"), [(100, 1000, True), (101, 100, False), (10, 1010, False)])
def test_growth_over_ten_misses_the_target(time_us, peak_bytes, is_met):
    more_tokens, more_experts = TINY.tenfold()
    trials = [timed(TINY, "evtc", 10), timed(more_tokens, "evtc", time_us, peak_bytes), timed(more_experts, "evtc", 20)]
    lines, verdict = experts.growth_verdict([TINY], trials)
    assert verdict == is_met
    assert lines[1].endswith("ten times the experts: 2.00 times the time, 1.00 the memory")


def test_a_trial_that_faults_fails_alone():
    def measure(trials):
        for trial in trials:
            yield expert_trials.Attempt([trial])
            if trial.contender == "evtc":
                raise RuntimeError("a fault")
            yield replace(trial, status="ok")

    settled = supervise(measure, [Trial(TINY, False, "evtc"), Trial(TINY, False, "eager")])
    assert [(each.status, each.note) for each in settled] == [("failed", "RuntimeError: a fault"), ("ok", "")]


def test_compiling_ahead_reports_failures_and_goes_on(monkeypatch, capsys):
    def run_once(trial, device):
        raise RuntimeError(f"no {device}")

    monkeypatch.setattr(expert_trials, "run_once", run_once)
    expert_trials.warm_up([Trial(TINY, False, each) for each in ("evtc", *experts.PEERS)], "room")
    failures = sorted(capsys.readouterr().err.splitlines()[:-1])
    assert failures == [f"{each} on tiny: RuntimeError: no room" for each in ("compiled", "evtc")]


@pytest.fixture
def command(monkeypatch, capsys):
    def in_this_process(measure, trials):
        for _, case in itertools.groupby(trials, lambda trial: trial.case):
            messages = expert_trials.measure_case(list(case), *measure.args, "cpu")
            yield from (each for each in messages if isinstance(each, Trial))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["experts.py", *words])
        return experts.main(), capsys.readouterr().out.splitlines()

    monkeypatch.setattr(experts, "LAYERS", (TINY, TINY_GPT_OSS))
    monkeypatch.setattr(experts, "require_gpu", lambda _: None)
    monkeypatch.setattr(experts, "share_pytorchs_assembler", lambda: None)
    monkeypatch.setattr(experts, "warm_up", lambda trials, _: expert_trials.run_once(trials[0], "cpu"))
    monkeypatch.setattr(experts, "supervise", in_this_process)
    return run


def test_the_command_prints_a_line_for_each_layer_and_pass(command, tmp_path):
    status, lines = command("gpt", "--quick", "--skip=compiled", "--tokens=5", f"--output={tmp_path / 'rows'}")
    figures = ["1000.0", "0", "1000.0", "0", "-", "-", "1.00"]
    assert [line.split() for line in lines[1:3]] == [
        ["gpt-oss-tiny", "5", "6", each, *figures] for each in experts.PASSES
    ]
    assert (status, lines[-1][-18:]) == (0, "10 repeats: 2 of 2")
    assert [json.loads(line)["contender"] for line in (tmp_path / "rows").read_text().splitlines()] == [
        "evtc",
        "eager",
    ] * 2


def test_the_command_gives_the_growth(command):
    status, lines = command("tiny", "--quick", "--tenfold", "--pass=forward")
    assert status == 0
    assert lines[-3].endswith("ten times the tokens: 1.00 times the time, 10.00 the memory")


def test_an_unknown_layer_is_refused_by_name(command, capsys):
    with pytest.raises(SystemExit):
        command("huge")
    assert "'huge' begins none of tiny, gpt-oss-tiny" in capsys.readouterr().err
