"""The measuring process, with the interpreter and the CPU in the place of the GPU."""

from functools import partial
from types import SimpleNamespace

import pytest
from norms import problems_after_products, problems_alone
from shapes import ROW_PROGRAMS
from small import small_workload
from supervisor import Row
from workload import load_workload

torch = pytest.importorskip("torch", reason="the benchmark needs PyTorch")

import measure  # noqa: E402
import peers  # noqa: E402
import references  # noqa: E402
from host_lap import HostLap  # noqa: E402
from products import RAGGED_OPERANDS  # noqa: E402
from tensors import TensorSet  # noqa: E402
from timing import QUICK  # noqa: E402


@pytest.fixture
def statuses(monkeypatch):
    def interpreted_lap(plan, sets):
        return HostLap([lambda: plan.interpret(sets[-1].bind(plan))])

    on_host = SimpleNamespace(for_plan=lambda plan, problem, _: TensorSet.for_plan(plan, problem, "cpu"))
    monkeypatch.setattr(measure, "TensorSet", on_host)
    monkeypatch.setattr(measure, "Lap", HostLap)
    monkeypatch.setattr(measure, "evtc_lap", interpreted_lap)
    monkeypatch.setattr(measure, "gpu_bytes", lambda: 1 << 30)

    def run(*variants, workload=None):
        workload = workload or small_workload("odd-vocabulary")
        entries = [measure.Entry(Row(workload, each), workload.plan(), 0) for each in variants]
        rows = [each for each in measure.measure_workload(workload, entries, QUICK) if isinstance(each, Row)]
        assert [(row.variant, row.time_us, row.bare_us) for row in rows] == [(each, 1000, 1000) for each in variants]
        return [row.status for row in rows]

    return run


def test_every_contender_is_checked(statuses, monkeypatch):
    assert statuses("default", "bare", "eager", "vendor") == ["ok"] * 4
    monkeypatch.setitem(peers.VENDOR_CALLS, "odd-vocabulary", peers.plain)
    assert statuses("default", "bare", "eager", "vendor") == ["ok", "ok", "ok", "wrong"]


def test_a_large_problem_is_checked_in_slabs(statuses, monkeypatch):
    monkeypatch.setattr(measure, "gpu_bytes", lambda: 500_000)
    assert statuses("default", "eager") == ["ok", "unchecked"]
    monkeypatch.setitem(references.REFERENCES, "odd-vocabulary", references.plain)
    assert statuses("default") == ["wrong"]


def test_a_problem_too_large_to_check_says_so(statuses, monkeypatch):
    monkeypatch.setattr(measure, "gpu_bytes", lambda: 1000)
    assert statuses("default", "eager") == ["unchecked"] * 2


@pytest.mark.parametrize("name", ["gathered-rows", "lora", "qkv-cache", "router", "swiglu-pair"])
def test_indices_and_written_products_reach_every_contender(statuses, name):
    assert statuses("default", "bare", "eager", workload=small_workload(name)) == ["ok"] * 3


@pytest.mark.parametrize("name", RAGGED_OPERANDS)
def test_groups_reach_every_contender(statuses, name):
    assert statuses("default", "bare", "eager", workload=small_workload(name)) == ["ok"] * 3


def test_a_peer_that_moves_a_groups_edge_is_wrong(statuses, monkeypatch):
    def moved(x):
        return {"D": torch.nn.functional.grouped_mm(x.A, x.B, offs=x.ends.where(x.ends != x.ends[64], x.ends + 1))}

    monkeypatch.setitem(peers.PROGRAMS, "experts-product", moved)
    assert statuses("eager", workload=small_workload("experts-product")) == ["wrong"]


def test_a_write_outside_the_slots_is_wrong(statuses, monkeypatch):
    def clears_the_cache(x):
        x.Values.zero_()
        return peers.qkv_cache(x)

    monkeypatch.setitem(peers.PROGRAMS, "qkv-cache", clears_the_cache)
    assert statuses("eager", "default", workload=small_workload("qkv-cache")) == ["wrong", "ok"]


def test_a_written_product_of_ones_own_is_timed_beside_a_dense_one(statuses, tmp_path):
    path = tmp_path / "mine.evt"
    path.write_text("# options: --gemm 40x24x32\nA: f16[7, k]; ids: i64[m]; accum = A[ids] @ B; D = relu(accum)")
    assert statuses("default", "bare", workload=load_workload(str(path))) == ["unchecked"] * 2


@pytest.mark.parametrize("name", ROW_PROGRAMS)
def test_the_norms_and_their_peers_agree_with_the_references(statuses, monkeypatch, name):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    for workload in problems_after_products([name], [1, 5], [257], 64, take_turns=False):
        assert statuses("default", "untuned", workload=workload) == ["ok"] * 2
    for workload in problems_alone([name], [5], [257]):
        assert statuses("default", "copy", workload=workload) == ["ok"] * 2
    monkeypatch.setitem(references.REFERENCES, workload.name, references.plain)
    assert statuses("default", workload=workload) == ["wrong"]
