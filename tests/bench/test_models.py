import json

import numpy as np
import pytest

for package in ("torch", "torchvision", "transformers", "timm"):
    pytest.importorskip(package, reason=f"{package} is not installed")

import models  # noqa: E402
import torch  # noqa: E402
from model_contender import Contender, Trial  # noqa: E402
from models_under_test import MODELS, Setting, Text  # noqa: E402


def results_of(model, trains, steps):
    return Contender(Trial(model, "eager", Setting("cpu", True, trains))).start(steps)[2]


@pytest.mark.parametrize("model", MODELS)
def test_a_model_is_built_at_its_full_size(model):
    built = MODELS[model].build(Setting("meta", False, True))
    assert sum(each.numel() for each in built.module.parameters()) > 5e6
    assert len(built.batches) == (50 if isinstance(MODELS[model].source, Text) else 8)


@pytest.mark.parametrize(("model", "trains"), [("llama", True), ("t5", True), ("vit", True), ("efficientnet", False)])
def test_a_model_is_the_same_each_time_it_is_made(model, trains):
    first, second = results_of(model, trains, 50 if trains else 1), results_of(model, trains, 1)
    assert models.deviation(first[:1], second) == 0
    assert np.mean(first[-8:]) < 0.95 * np.mean(first[:8]) if trains else first[0].std(axis=0).min() > 0


@pytest.mark.parametrize("model", ["llama", "mixtral", "mobilenet", "convnext", "mixer"])
def test_the_losses_of_training_show_a_wrong_gradient_but_not_a_rounding(model):
    wrong, rounded = (Contender(Trial(model, "eager", Setting("cpu", True, True))) for _ in range(2))
    last_matrix = [each for each in wrong._module.parameters() if each.ndim > 1][-1]
    last_matrix.register_hook(lambda gradient: gradient.roll(1, 0))
    for weights in rounded._module.parameters():
        weights.data.view(torch.int16).bitwise_xor_(torch.rand(weights.shape) < 0.01)
    right = results_of(model, True, 50)
    assert models.deviation(wrong.start(50)[2], right) > 2 * models.TOLERANCE_OF_A_LOSS
    assert 0 < models.deviation(rounded.start(50)[2], right) < models.TOLERANCE_OF_A_LOSS


def test_the_loss_of_inference_shows_a_wrong_layer():
    module, loss, (batch,), _ = MODELS["llama"].build(Setting("cpu", True, False))
    with torch.no_grad():
        right = loss(*batch)
        module.model.layers[0].mlp.down_proj.weight.zero_()
        assert loss(*batch) / right > 1 + 5 * models.TOLERANCE_OF_A_LOSS


def test_a_contender_that_takes_too_long_is_stopped_and_recorded(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("multiprocessing.connection.Connection.poll", lambda *_: False)
    arguments = ["llama", "--toy", "--device", "cpu", "--pass", "training", "--contender", "default", "--timeout", "9"]
    assert models.main([*arguments, "--output", str(tmp_path / "rows")]) == 1
    rows = map(json.loads, (tmp_path / "rows").read_text().splitlines())
    assert [(row["contender"], row["status"]) for row in rows] == [("eager", "failed"), ("default", "failed")]
    assert capsys.readouterr().out.count("no answer within 9 s") == 2


@pytest.mark.parametrize(
    ("figures", "miss"),
    [((12, 8, 5), None), ((12, 9, 5), "1.22 times as fast"), ((12, 8, 6), "more memory"), ((13, 8, 5), "first call")],
)
def test_misses(figures, miss):
    contenders = {"reduce-overhead": (10, 10, 5), "evtc-reduce-overhead": figures}
    case = {name: models.Row("llama", "inference", name, "ok", "", *each) for name, each in contenders.items()}
    assert [miss in each for each in models.misses(case, True)] == [True] * bool(miss)


def test_the_main_models_agree_with_eager_mode_in_cuda_graphs():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    arguments = ["--toy", "--force", "--warm", "--jobs", "4", "--steps", "5", "--contender", "evtc-reduce-overhead"]
    assert models.main(["llama", "qwen3-moe", *arguments]) == 0


@pytest.mark.parametrize(("value", "expected"), [(2, 0), (3, 0.25), (np.nan, np.inf)])
def test_deviation(value, expected):
    reference = [np.array([1.0, 1.0]), np.array([-4.0, 2.0])]
    assert models.deviation([reference[0], np.array([-4.0, value])], reference) == expected
