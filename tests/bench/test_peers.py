"""The peers compute what the workloads do, in the same types, and their check can tell."""

import fcntl
from dataclasses import replace

import pytest
from small import small_workload
from workload import workload_names

torch = pytest.importorskip("torch", reason="the peers are written in PyTorch")

import peers  # noqa: E402
from compare import peer_complaints  # noqa: E402
from products import exact_accum  # noqa: E402
from tensors import TensorSet  # noqa: E402
from warm_up import GpuLock  # noqa: E402


class Trial:
    def __init__(self, workload):
        if workload.name == "fp8-rowwise" and torch.__version__ < "2.13":
            pytest.skip("on the CPU, this PyTorch may have no scales by row")
        torch.manual_seed(0)
        self.workload = workload
        self.tensors = TensorSet.for_plan(workload.plan(), workload.problem, "cpu")
        self.inputs = self.tensors.inputs

    def run(self, program):
        return peers.peer_call(program, self.workload, self.tensors.arguments)()

    def complaints(self, outputs):
        accum = exact_accum(self.workload, self.inputs)
        return peer_complaints("eager", self.workload, accum, self.inputs, self.tensors.written(outputs))


@pytest.mark.parametrize("name", workload_names())
def test_a_program_is_one_graph_that_gives_the_workloads_outputs(name):
    trial = Trial(small_workload(name))
    torch.compiler.reset()
    outputs = trial.run(torch.compile(peers.PROGRAMS[name], fullgraph=True, dynamic=False, backend="eager"))
    assert trial.complaints(outputs) == []
    assert {key: each.dtype for key, each in outputs.items()} == {
        key: each.dtype for key, each in trial.tensors.outputs.items()
    }
    assert len(trial.complaints({key: each.roll(1, -1) for key, each in outputs.items()})) >= len(outputs)


@pytest.mark.parametrize("name", peers.VENDOR_CALLS)
def test_a_vendors_call_is_given_the_workloads_problem(monkeypatch, name):
    def add_relu(a, b, c, alpha, bias, stride, pad, dilation, groups):
        return (torch.convolution(a, b, bias, stride, pad, dilation, False, [0] * len(pad), groups) + alpha * c).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", add_relu)
    monkeypatch.setattr(torch, "cudnn_convolution_relu", lambda a, b, *rest: add_relu(a, b, 0, 0, *rest))
    trial = Trial(small_workload(name))
    assert trial.complaints(trial.run(peers.peer_program(trial.workload, "vendor"))) == []


@pytest.mark.parametrize("kept_share", [0.8, 1.0])
def test_dropout_at_another_rate_is_noticed(kept_share):
    def program(x):
        z = torch.addmm(x.bias, x.A, x.B)
        return {"D": z * (torch.rand(z.shape) < kept_share) / 0.9 + x.C}

    trial = Trial(small_workload("dropout-residual"))
    (complaint,) = trial.complaints(trial.run(program))
    assert "drops" in complaint


def test_a_peer_may_not_give_up_precision_in_f32():
    def program(x):
        x.A = x.A.half().float()  # as many bits as tf32
        return peers.PROGRAMS["full-precision"](x)

    trial = Trial(small_workload("full-precision"))
    assert trial.complaints(trial.run(program))


def test_a_program_of_ones_own_has_only_the_bare_product_beside_it():
    assert peers.peers_of(replace(small_workload("rope"), name="mine.evt")) == ["bare"]


def test_the_lock_keeps_others_out_until_its_outermost_holder_leaves(tmp_path, monkeypatch):
    def is_free():
        with open(tmp_path / "lock") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    (tmp_path / "lock").touch()
    lock = GpuLock(str(tmp_path / "lock"))
    locked_is_free = lock.held()(is_free)
    with lock.held():
        assert [locked_is_free(), is_free()] == [False, False]
    assert [is_free(), locked_is_free(), is_free()] == [True, False, True]
