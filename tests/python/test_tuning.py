"""Operation.tune. mocked_gpu.py has what needs only a driver."""

import numpy as np
import pytest

import evtc

PROGRAM = "D = relu(accum + alpha) + C"


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"device": "sim"}, "on a GPU"), ({"stages": 3}, "leave them all out"), ({"tuning": "never"}, "'on' or 'off'")],
)
def test_refusals(options, cause):
    a = np.zeros((64, 64), np.float16)
    with pytest.raises(evtc.Error, match=cause):
        evtc.gemm(PROGRAM).tune(a, a, alpha=1, C=a, options=options)


def test_on_cuda_the_best_is_used_and_no_argument_is_touched(torch, cuda, integers, monkeypatch, tmp_path):
    monkeypatch.setenv("EVTC_TUNING_FILE", str(tmp_path / "tunings.txt"))
    f = evtc.gemm(PROGRAM)
    a, b, c = integers(256, 512, on=cuda), integers(256, 512, on=cuda).T, integers(256, 256, on=cuda)
    before, kept = f(a, b, alpha=1, C=c), c.clone()
    result = f.tune(a, b, alpha=1, C=c, out=c)
    assert c.equal(kept) and result.failed == 0 and 0 < result.time_us <= result.default_time_us
    assert "  tuned: " in f.explain(a, b, alpha=1, C=c)
    assert f.source(a, b, alpha=1, C=c) == f.source(a, b, alpha=1, C=c, options=result.options)
    assert f(a, b, alpha=1, C=c).equal(before)


@pytest.fixture
def requests(monkeypatch):
    """What a tuning is filed under, for each search and for each call on the host that has a product."""
    seen = {"tune": [], "run": []}

    def record(name, result):
        def function(program, views, fields, *rest):
            given = views if name == "tune" else views[: -evtc._core.names(program)[1]]
            if 0 not in views[0].shape:
                seen[name].append(
                    (program, [(view.name, view.type, view.shape, view.strides) for view in given], fields)
                )
            return result

        monkeypatch.setattr(evtc._core, name, function)

    record("tune", (1.0, 2.0, 1, 0, "", b"candidates\n"))
    record("run", None)
    return seen


@pytest.mark.parametrize(
    ("f", "shapes", "learned", "steps"),
    [
        (evtc.gemm("D = gelu(accum + bias)"), [(2, 8, 16), (24, 16)], "A B", "forward A B"),
        (evtc.gemm("D = relu(accum + bias)", fuse="none"), [(8, 16), (24, 16)], "B bias", "B"),
        (evtc.gemm("D = accum + bias"), [(8, 16), (24, 16)], "bias", ""),
        (evtc.gemm("D = silu(A[::2] @ B + bias)"), [(8, 16), (24, 16)], "A", "forward A"),
        (evtc.conv("D = relu(accum + bias)", stride=2), [(2, 9, 9, 3), (24, 3, 3, 3)], "A B", "A B"),
    ],
)
def test_it_tunes_the_very_calls_that_training_makes(torch, requests, f, shapes, learned, steps):
    inputs = {"A": torch.zeros(shapes[0]), "B": torch.zeros(shapes[1]).mT, "bias": torch.zeros(24)}
    leaves = [inputs[name].requires_grad_() for name in learned.split()]
    with torch.autocast("cpu"):
        result = f.tune(**inputs)
        with torch.no_grad():
            f(**inputs)
        output = f(**inputs)
    torch.autograd.grad(output, leaves, torch.ones_like(output))
    assert list(result.steps) == steps.split() and str(result).count("candidates") == 1 + len(result.steps)
    assert requests["tune"] == requests["run"][0 if "forward" in steps else 1 :]


def test_a_call_that_cannot_train_is_tuned_alone(torch, requests):
    f, a = evtc.gemm("D = accum"), torch.zeros(8, 8, requires_grad=True)
    with torch.no_grad():
        assert not f.tune(a, a).steps
    assert not f.tune(a, a, out=torch.zeros(8, 8)).steps
    assert not evtc.conv("D = accum", kind="dgrad").tune(a[None, None], a[:, None, None]).steps
    assert len(requests["tune"]) == 3


def test_on_cuda_the_gradient_uses_its_tunings(torch, cuda, integers, monkeypatch, tmp_path):
    monkeypatch.setenv("EVTC_TUNING_FILE", str(tmp_path / "tunings.txt"))
    f, a, b = evtc.gemm("D = gelu(accum)"), *(integers(256, 256, on=cuda).requires_grad_() for _ in range(2))
    result = f.tune(a, b)
    assert [step.failed for step in result.steps.values()] == [0] * 3
    assert f.explain_gradient(a, b).count("  tuned: ") == 3
