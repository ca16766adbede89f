"""What evtc.nn.linear_cross_entropy costs on an H100, counted from its plans on meta tensors."""

import itertools
import re
import weakref
from dataclasses import dataclass, field

import pytest

from evtc import _core
from evtc._operation import _plan

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from evtc.nn import _loss, _loss_steps, _run, linear_cross_entropy  # noqa: E402
from evtc.nn._loss_pieces import consumed_pieces, lasting_pieces, lasting_store  # noqa: E402

TOKENS, SIZE, WORDS = 8192, 4096, 128256
SAVING = 320 << 20


@dataclass
class Costs:
    products: float = 0  # in units of tokens * size * words
    passes: float = 0  # over all the logits
    held: int = 0
    peak: int = 0
    kernels: list[list[str]] = field(default_factory=list)
    workspaces: list[int] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)


class Allocations(TorchDispatchMode):
    def __init__(self, costs, given):
        super().__init__()
        self.costs, self.seen = costs, weakref.WeakSet(tensor.untyped_storage() for tensor in given)

    def count(self, size):
        self.costs.held += size
        self.costs.peak = max(self.costs.peak, self.costs.held)

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        if isinstance(result, torch.Tensor) and (storage := result.untyped_storage()) not in self.seen:
            self.seen.add(storage)
            self.count(storage.nbytes())
            weakref.finalize(storage, self.count, -storage.nbytes())
        return result


@pytest.fixture
def costs_of(monkeypatch):
    def measure(tokens=TOKENS, words=WORDS, trains=(True, True), **settings):
        def plan(text, options, /, A, B, **inputs):
            operation = _run._operation(text)._with({"arch": "sm_90a"})
            given = {name: value for name, value in inputs.items() if value is not None}
            call = operation._call(A, B, (), given, needs_data=False)
            outputs, made = call.create_outputs(operation._settle(call)), _plan(call)
            costs.products += A.numel() * B.shape[-1] / (tokens * SIZE * words)
            costs.passes += given["E"].numel() / (tokens * words) if "E" in given else 0
            costs.sources.append(_core.source(made))
            costs.kernels.append(re.findall(r"^KERNEL\(evt_([a-z]+)", costs.sources[-1], re.MULTILINE))
            costs.workspaces.append(_core.workspace_size(made))
            costs.peak = max(costs.peak, costs.held + costs.workspaces[-1])
            return outputs if len(outputs) > 1 else outputs[0]

        monkeypatch.setattr(_loss_steps, "run", plan)
        monkeypatch.setattr(_loss, "is_intercepted", lambda values: False)
        costs, target = Costs(), torch.empty(tokens, dtype=torch.long, device="meta")
        operands = [
            torch.empty(rows, SIZE, dtype=torch.bfloat16, device="meta", requires_grad=learns)
            for rows, learns in zip((tokens, words), trains, strict=True)
        ]
        with Allocations(costs, [*operands, target]):  # a meta tensor has no values, so nothing can wait for one
            loss = linear_cross_entropy(*operands, target, **settings)
            if any(trains):
                loss.sum().backward()
        return costs

    return measure


@pytest.mark.parametrize("words", [50257, 50304, 30522])
def test_the_end_of_a_vocabulary_costs_no_sum_in_f32(costs_of, words):
    whole, ragged = (costs_of(words=count) for count in (words // 256 * 256, words))
    assert ragged.peak - whole.peak < TOKENS * SIZE // 2
    assert ragged.kernels[-1] == ["product"]


def test_by_default_three_products_and_one_pass(costs_of):
    costs = costs_of(reduction="none")
    assert (costs.products, costs.passes) == (3, 1)
    assert costs.kernels == [["product", "general", "general"], *[["product"]] * 4]
    assert costs.workspaces[0] < 32 << 20 and not any(costs.workspaces[1:])
    assert 3.2e9 < costs.peak < 3.3e9
    for place in (0, 3, 4):
        assert "run_wgmma" in costs.sources[place] and re.search(
            r"TILE_M = 128\b.*?TILE_N = 256\b", costs.sources[place], re.S
        )


def test_saving_memory_makes_under_two_fifths_again(costs_of):
    costs = costs_of(memory=SAVING)
    assert costs.products < 3.38 and costs.products + costs.passes == pytest.approx(4)
    assert 1.5e9 < costs.peak < 1.6e9
    assert max(costs.workspaces) < 16 << 20 and len(costs.kernels) <= 40


def test_an_odd_vocabulary_copies_no_logits(costs_of):
    costs = costs_of(words=50257)
    assert costs.products < 3.002 and max(costs.workspaces) < 16 << 20


def test_frozen_tensors_spare_their_products(costs_of):
    assert costs_of(trains=(True, False)).products == 2
    inference = costs_of(trains=(False, False))
    assert (inference.products, inference.passes) == (1, 0) and inference.peak < 70e6


@pytest.mark.parametrize(("tokens", "words"), [(4 * TOKENS, WORDS), (TOKENS, 2 * WORDS)])
def test_memory_does_not_grow_with_tokens_times_words(costs_of, tokens, words):
    """The input's size is needed in f32 and in bf16, and the weight's once."""
    assert costs_of(tokens, words).peak < 1.01 * (_loss.DEFAULT_MEMORY + SIZE * (6 * tokens + 2 * words))


def test_no_piece_is_written_over_before_it_is_used():
    lent = 0
    for tokens, size, words, width in itertools.product(
        (1, 7, 64, 65, 500), (1, 24, 64, 333), (1, 256, 1411, 9000, 50257), (0, 256, 1000, 4096)
    ):
        room = tokens * width
        consumed = consumed_pieces(tokens, words, size, room, has_gradient=True)
        store = lasting_store(tokens, words, room)
        for pieces, most in ((consumed, room), (lasting_pieces(tokens, words, room, store), store)):
            assert [piece.start for piece in pieces] + [words] == [0] + [piece.stop for piece in pieces]
            assert sum(tokens * piece.pitch for piece in pieces if piece.home == "store") <= most <= room
        end = 0
        for piece in (piece for piece in consumed if piece.home == "gradient"):
            assert max(end, piece.stop * size) <= piece.offset
            end, lent = piece.offset + tokens * piece.width, lent + 1
        assert end <= words * size
        homes = [piece.home for piece in consumed]
        assert homes == sorted(homes, key=["gradient", "store", None].index)
    assert lent > 100
