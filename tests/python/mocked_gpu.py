"""The launch path without a GPU: test_mock_driver.py runs this file's tests on the driver that only records calls.

PyTorch's host tensors stand in for a GPU's.
"""

import ctypes
import gc
import os
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import evtc
import evtc._operation
import evtc._pytorch.tensors

PROGRAM = "D = alpha * accum + C"
MEBIBYTE = 1 << 20
driver = ctypes.CDLL("libcuda.so.1")


@pytest.fixture(autouse=True)
def workspaces(monkeypatch):
    """The sizes that were allocated."""
    sizes = []

    def allocate(size):
        sizes.append(size)
        memory = torch.empty(size + 256, dtype=torch.uint8)
        return memory, memory.data_ptr() + -memory.data_ptr() % 256

    monkeypatch.setattr(evtc._pytorch.tensors, "gpu_of", lambda name, tensor: getattr(tensor, "gpu", 0))
    monkeypatch.setattr(evtc._pytorch.tensors.TORCH, "stream", lambda gpu: 0)
    monkeypatch.setattr(evtc._pytorch.tensors.TORCH, "workspace_allocator", lambda gpu: allocate)
    return sizes


@pytest.fixture
def full_calls(monkeypatch):
    """Gains an item for each call that took no shortcut."""
    calls, real = [], evtc._operation.Call
    monkeypatch.setattr(evtc._operation, "Call", lambda *arguments: calls.append(None) or real(*arguments))
    return calls


def square(side=64):
    return torch.empty(side, side, dtype=torch.half)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_only_a_call_of_the_same_kind_takes_the_shortcut(full_calls):
    f, a, b = evtc.gemm(PROGRAM), square(), square()
    moved = torch.empty(64 * 64 + 1, dtype=torch.half)[1:].view(64, 64)
    for c, extra, expected in [
        (square(), {}, 1),
        (square(), {}, 1),
        (torch.nn.Parameter(square(), requires_grad=False), {}, 1),
        (square().T, {}, 2),
        (moved, {}, 3),
        (square(), {"out": {"D": square()}}, 4),
        (square(), {"out": square()}, 4),
        (torch._neg_view(square()), {}, 5),
        (torch._neg_view(square()), {}, 6),
    ]:
        d = f(a, b, alpha=len(full_calls), C=c, **extra)
        assert (len(full_calls), d.shape, d.dtype) == (expected, (64, 64), torch.half)


def test_the_shortcut_binds_each_name_and_checks_what_may_change(full_calls):
    f, a, b, c, d = evtc.gemm("D = accum * random(seed) + C"), square(), square(), square(), square()
    for _ in range(2):
        version = d._version
        assert f(a, b, C=c, seed=1, out={"D": d}) is d and d._version == version + 1
    for message, seed, out in [("'D' overlaps 'A'", 1, a), ("'D' overlaps 'B'", 1, b), ("'seed' is i64", 0.5, d)]:
        with pytest.raises(evtc.Error, match=message):
            f(a, b, C=c, seed=seed, out={"D": out})
    assert len(full_calls) == 2  # the first, and the one with a float for an integer
    with pytest.raises(evtc.Error, match="'C' requires a gradient"):
        f(a, b, C=c.requires_grad_(), seed=1, out={"D": d})


def test_out_takes_one_shortcut_in_every_form(full_calls):
    f, a, d, e = evtc.gemm("D = accum; E = -accum"), square(), square(), square()
    for calls, out in enumerate([{"D": d, "E": e}, (d, e), [d, e]], 1):
        first, second = f(a, a, out=out)
        assert first is d and second is e and (d._version, e._version) == (calls, calls)
    assert len(full_calls) == 1
    for out in (d, (d,), [d, e, e]):
        with pytest.raises(evtc.Error, match="'out' must be a dict, or hold an array for each of D, E"):
            f(a, a, out=out)


def test_a_stored_output_takes_the_shortcut(full_calls):
    f, a, slots = evtc.gemm("D = relu(accum); Cache[slots] = accum"), square(), torch.arange(64)
    for room, calls in [(100, 1), (100, 1), (200, 2)]:
        cache = torch.empty(room, 64, dtype=torch.half)
        assert f(a, a, slots=slots, Cache=cache)[1] is cache and f(a, a, slots=slots, out={"Cache": cache})[1] is cache
        assert (len(full_calls), cache._version) == (calls, 2)
    with pytest.raises(evtc.Error, match="'Cache' overlaps 'A'"):
        f(cache[:64], a, slots=slots, Cache=cache)
    with pytest.raises(evtc.Error, match="'Cache' is written only in part"):
        f(a, a, slots=slots)
    with pytest.raises(evtc.Error, match="'Cache' is written in place, so it cannot be a leaf"):
        f(a, a, slots=slots, Cache=cache.requires_grad_())


def test_tuning_sees_a_stored_output(monkeypatch):
    seen = []
    monkeypatch.setattr(evtc._core, "tune", lambda _, views, *rest: seen.extend(views) or (1.0, 2.0, 1, 0, "", b""))
    cache = square(100)[:, :64]
    evtc.gemm("Cache[slots] = accum").tune(square(), square(), slots=torch.arange(64), Cache=cache)
    assert (seen[-1].name, seen[-1].shape, seen[-1].strides, cache._version) == ("Cache", (100, 64), (100, 1), 0)


def test_the_shortcut_heeds_the_modes_of_pytorch(full_calls):
    f, a, weight = evtc.gemm("D = accum"), square(), torch.nn.Parameter(square())
    with torch.no_grad():
        f(a, weight), f(weight, weight)
    assert len(full_calls) == 1
    assert evtc._core.take_shortcut(f._shortcuts, a, weight, {}, None, ("D",)) is None
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            seen.append(str(operator))
            return operator(*arguments, **(keywords or {}))

    with Recorder():
        f(a, a)
    assert any(name.startswith("evtc.") for name in seen)


def test_a_training_step_takes_shortcuts_and_a_tangent_takes_none(full_calls):
    f, leaves = evtc.gemm("D = gelu(accum + C)"), [square().requires_grad_() for _ in range(3)]
    for _ in range(3):
        torch.autograd.grad(f(*leaves[:2], C=leaves[2]), leaves, square())
        assert len(full_calls) == 4
    f(square(), square(), C=square())
    with torch.autograd.forward_ad.dual_level(), pytest.raises(evtc.Error, match="'C' has a tangent"):
        f(square(), square(), C=torch.autograd.forward_ad.make_dual(square(), square()))


def test_every_call_takes_its_workspace_from_the_library(workspaces, full_calls):
    f = evtc.gemm("D = accum; total = sum(accum, dim=0)")
    for _ in range(3):
        d, total = f(square(600), square(600))
        assert (d.shape, total.shape, total.dtype) == ((600, 600), (600,), torch.float32)
    assert len(full_calls) == 1 and len(workspaces) == 3 and len(set(workspaces)) == 1


def test_every_operation_takes_up_a_new_tuning(workspaces, monkeypatch, tmp_path):
    """The stored configuration splits k, and so shows by its workspace."""
    configuration = "--tile 128x128x64 --stages 3 --schedule cooperative --cluster 2 --split-k 2 --split-k-mode serial"

    def store(*request):
        shutil.copy(Path(__file__).parents[1] / "tune" / "version-1.txt", tmp_path / "tunings.txt")
        return 1.0, 2.0, 30, 0, configuration, b""

    monkeypatch.setenv("EVTC_TUNING_FILE", str(tmp_path / "tunings.txt"))
    monkeypatch.setattr(evtc._core, "tune", store)
    f, g = (evtc.gemm("D = relu(accum + alpha) + C") for _ in range(2))
    a, inputs = torch.empty(256, 512, dtype=torch.half), {"alpha": 1, "C": square(256)}
    f(a, a.T, **inputs), g(a, a.T, **inputs)
    assert not workspaces
    result = f.tune(a, a.T, **inputs)
    f(a, a.T, **inputs), g(a, a.T, **inputs), f(a, a.T, **inputs, options={"tuning": "off"})
    assert len(workspaces) == 2
    assert f.source(a, a.T, **inputs) == f.source(a, a.T, **inputs, options=result.options)


def test_tuning_can_be_interrupted(monkeypatch, tmp_path):
    def interrupt(*progress):
        raise KeyboardInterrupt

    monkeypatch.setenv("EVTC_TUNING_FILE", str(tmp_path / "tunings.txt"))
    monkeypatch.setattr(evtc._tuning, "_show_progress", interrupt)
    with pytest.raises(KeyboardInterrupt):
        evtc.gemm("D = accum").tune(square(), square())
    assert not list(tmp_path.iterdir())


def test_devices_and_contexts():
    f, elsewhere, context = evtc.gemm(PROGRAM), square(), ctypes.c_void_p()
    elsewhere.gpu = 1
    with pytest.raises(evtc.Error, match="'C' is on GPU 1, but 'A' is on GPU 0"):
        f(square(), square(), alpha=1, C=elsewhere)
    with pytest.raises(evtc.Error, match="GPU 1 is not usable"):
        f(elsewhere, elsewhere, alpha=1, C=elsewhere)
    driver.cuCtxSetCurrent(None)
    f(square(), square(), alpha=1, C=square())
    driver.cuCtxGetCurrent(ctypes.byref(context))
    assert context.value is None


def test_the_interpreter_copies_from_and_to_the_device():
    a, both = torch.arange(16.0).view(4, 4), torch.zeros(4, 4, 2)
    evtc.gemm("D = accum + C; E = -accum").reference(a, a.T, C=a[0], out={"D": both[..., 0], "E": both[..., 1]})
    assert both.equal(torch.stack([a @ a.T + a[0], -a @ a.T], dim=-1))


def test_other_threads_run_while_it_compiles():
    f = evtc.gemm(f"D = accum + {time.time_ns() % 10**6}.5")  # in no cache
    thread, turns = threading.Thread(target=f, args=(square(), square())), 0
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that this thread gets a turn only if the other lets go of the GIL
    thread.start()
    while thread.is_alive():
        turns += 1
        time.sleep(0.001)
    sys.setswitchinterval(interval)
    assert turns > 50


def test_a_million_calls_do_not_grow_memory():
    f, a, b, c, out = evtc.gemm(PROGRAM), square(), square(), square(), {"D": square()}
    f(a, b, alpha=1.5, C=c), f(a, b, alpha=1.5, C=c, out=out)
    before = resident_bytes(), [sys.getrefcount(item) for item in (a, b, c, out["D"])]
    for _ in range(500_000):
        f(a, b, alpha=1.5, C=c), f(a, b, alpha=1.5, C=c, out=out)
    assert resident_bytes() - before[0] < MEBIBYTE
    assert [sys.getrefcount(item) for item in (a, b, c, out["D"])] == before[1]


def test_ever_changing_sizes_do_not_grow_memory(monkeypatch):
    monkeypatch.setattr(evtc._operation, "_MOST_CALLS_REMEMBERED", 256)
    f, b = evtc.gemm(PROGRAM), square()
    a, c, d = (torch.empty(60_000, 64, dtype=torch.half) for _ in range(3))
    for rows in range(50_000, 60_000):
        if rows == 52_000:
            before = resident_bytes()
        f(a[:rows], b, alpha=1.5, C=c[:rows], out=d[:rows])
    assert resident_bytes() - before < 2 * MEBIBYTE


def test_a_prepared_operand_is_rewritten_once_and_needs_no_workspace(workspaces, full_calls):
    f, b = evtc.gemm("B = -B; D = accum"), square()
    layer = f.prepare(B=b)
    for rows in (64, 64, 3):
        assert layer(square()[:rows]).shape == (rows, 64)
    assert not workspaces and len(full_calls) == 2
    assert "(once, and it is kept)" in layer.explain(square()) and "kept" not in f.explain(square(), b)
    f(square(), b)
    assert len(workspaces) == 1


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_first_call_repacks_unless_it_is_captured(workspaces, monkeypatch, is_captured):
    layer = evtc.gemm("D = A @ cast(B, f16)").prepare(B=square(128).char())
    with monkeypatch.context() as patch:
        if is_captured:
            patch.setattr(evtc._core, "is_capturing", lambda gpu, stream: True)
        layer(square(128))
    layer(square(128))
    text = layer.explain(square(128))
    assert ("read in place" in text, "it is kept" in text) == (not is_captured, is_captured) and not workspaces


@pytest.mark.parametrize("options", [None, {"math": "precise"}])
def test_a_compiled_call_shares_what_was_prepared(workspaces, full_calls, options):
    layer = evtc.gemm("B = -B; D = accum").prepare(B=square())
    layer(square(), options=options)
    torch.compile(lambda x: layer(x, options=options), backend="aot_eager", fullgraph=True)(square())
    assert not workspaces and len(full_calls) == 1


def test_the_benchmark_launches_its_plans_in_its_own_workspace():
    from workload import load_workload

    plan = load_workload("split-k").plan()
    tensors = [torch.empty_strided(each.shape, each.strides, dtype=torch.half) for each in plan.inputs + plan.outputs]
    views = [each.at(tensor.data_ptr(), True) for each, tensor in zip(plan.inputs + plan.outputs, tensors, strict=True)]
    workspace = torch.empty(plan.workspace_size() + 512, dtype=torch.uint8)
    aligned = workspace.data_ptr() + -workspace.data_ptr() % 256
    plan.compile()
    assert plan.configuration().startswith("--mainloop wgmma --tile")
    plan.launch(views, aligned, 0)
    with pytest.raises(evtc.Error, match="workspace"):
        plan.launch(views, aligned + 8, 0)
