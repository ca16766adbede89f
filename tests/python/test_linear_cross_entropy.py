"""evtc.nn.linear_cross_entropy against PyTorch in f64. test_loss_plans.py has its costs."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from loss_cases import WORDS, assert_agree, assert_right, by_pytorch, exact, problem, results, room_for  # noqa: E402
from torch._inductor.utils import run_and_get_code  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from evtc.nn import linear_cross_entropy  # noqa: E402

DTYPES = [torch.float, torch.bfloat16, torch.half]
SETTINGS = [
    {},
    {"reduction": "sum", "ignore_index": 256, "label_smoothing": 0.25},
    {"reduction": "none", "softcap": 3.0},
    {"reduction": "none", "softcap": 5, "label_smoothing": 1.0},
]
# All blocks kept; some in the weight's gradient, one in the store and the rest made again; and no store.
ROOMS = [2048, 256, 0]
TALL = {"tokens": (3, 8), "size": 12}  # its logits are twice as large as the weight


def each_room(tensors):
    return [{"memory": room_for(tensors, words)} for words in ROOMS]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("settings", SETTINGS)
def test_losses_and_gradients(place, dtype, settings):
    for shape in ({"biased": False}, TALL):
        tensors = problem(dtype=dtype, place=place, **shape)
        tensors["target"][tensors["target"] == -100] = settings.get("ignore_index", -100)
        for room in each_room(tensors):
            assert_right(tensors, **settings, **room)


def test_the_kernels_on_the_simulator():
    """With whole tiles masked, both where logits are kept and where they are not."""
    tensors = problem((32,), words=2304, dtype=torch.half)
    with torch.no_grad():
        tensors["bias"][512:768] = tensors["bias"][1536:] = -torch.inf
        tensors["bias"][2047] = 0
    assert_right(tensors, reduction="none", memory=room_for(tensors, 512), options={"device": "sim"})


@pytest.mark.parametrize("learned", [(), ("input",), ("weight",), ("bias",), ("input", "bias")])
def test_frozen_tensors(place, learned):
    tensors = problem(place=place)
    for name in {"input", "weight", "bias"} - set(learned):
        tensors[name].requires_grad_(False)
    for room in each_room(tensors):
        assert_right(tensors, **room)


def test_tied_weights_accumulate_over_steps_and_under_checkpointing(place):
    tensors = problem(place=place, biased=False)
    weight, target, memory = tensors["weight"], tensors["target"], room_for(tensors, 256)
    tokens, wide = target.clamp(min=0).roll(1), weight.detach().double().requires_grad_()
    layer = partial(linear_cross_entropy, memory=memory)
    for function in (layer, partial(checkpoint, layer, use_reentrant=False)):
        function(weight[tokens], weight, target).backward()
        by_pytorch(wide[tokens], wide, target).backward()
    assert_agree({"weight": weight.grad}, {"weight": wide.grad}, torch.float)


def test_a_retained_graph_gives_the_same_bits_again(place):
    tensors = problem(place=place, dtype=torch.bfloat16)
    leaves = [tensors[name] for name in ("input", "weight", "bias")]
    loss = linear_cross_entropy(**tensors, memory=room_for(tensors, 256))
    first, second, last = (torch.autograd.grad(loss, leaves, retain_graph=keeps) for keeps in (True, True, False))
    torch.testing.assert_close([first, second], [last, last], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_autocast_casts_the_operands_as_linear_does(place, dtype):
    tensors = problem(place=place)
    rounded = tensors | {name: tensors[name].to(dtype) for name in ("input", "weight")}
    with torch.autocast(place, dtype):
        found = results(linear_cross_entropy, tensors)
    assert {each.dtype for each in found.values()} == {torch.float}
    assert_agree(found, exact(rounded), dtype)


def assert_rows_right(tensors, name, **settings):
    """Each row against its own largest element, where `assert_right` would not see a small one."""
    for room in each_room(tensors):
        found, right = results(linear_cross_entropy, tensors, **settings, **room), exact(tensors, **settings)
        sizes = right[name].abs().amax(-1, keepdim=True)
        assert_agree({name: found[name] / sizes}, {name: right[name] / sizes}, tensors["input"].dtype)


def test_f16_loses_neither_rare_words_nor_small_seeds(place):
    tensors = problem((1,), dtype=torch.half, place=place)
    with torch.no_grad():
        tensors["weight"] /= 8
        tensors["bias"].fill_(-16)[0] = 0  # probabilities near f16's smallest number
    assert_rows_right(tensors, "weight", seed=lambda loss: torch.full_like(loss, 2.0**24 / 1e3))

    tensors = problem((2,), words=256, dtype=torch.half, place=place, biased=False)
    with torch.no_grad():
        tensors["input"][0] = 0  # so that the weight's gradient comes from the token whose seed is a millionth
        tensors["input"][1] /= 100
    seeds = {"seed": lambda loss: loss.new_tensor([1e6, 1.0]), "reduction": "none"}
    assert_agree(
        *({"weight": f(tensors, **seeds)["weight"]} for f in (partial(results, linear_cross_entropy), exact)),
        torch.half,
    )


def test_a_confident_token_keeps_its_small_gradient(place):
    tensors = problem((1,), dtype=torch.bfloat16, place=place)
    tensors["target"][0] = 700
    with torch.no_grad():
        tensors["weight"] /= 8
        tensors["bias"][700] = 15  # its probability would round to 1
    assert 0 < linear_cross_entropy(**tensors) < 2.0**-9
    assert_rows_right(tensors, "input")


@pytest.mark.parametrize("dtype", DTYPES)
def test_huge_logits_with_close_rivals(place, dtype):
    """Whole numbers near 2^23 are exact in f32, but a logarithm that is added to one is lost."""
    tensors = problem(dtype=dtype, place=place, biased=False)
    with torch.no_grad():
        for name in ("input", "weight"):
            tensors[name].round_()[:, 0] = 2900
        tensors["input"][::2, 0] *= -1
    for room in each_room(tensors):
        found, right = (f(tensors, reduction="none", **room) for f in (partial(results, linear_cross_entropy), exact))
        for each in (found, right):
            each["input"] = each["input"][:, 1:]  # the first column is a difference of huge terms
        assert_agree(found, right, dtype)


@pytest.mark.parametrize("settings", [{}, {"softcap": 4.0}, {"label_smoothing": 0.1}])
@pytest.mark.parametrize("mask", [-torch.inf, torch.finfo(torch.float).min])
def test_words_that_the_bias_masks(place, mask, settings):
    tensors = problem(place=place)
    with torch.no_grad():
        tensors["bias"][1:1279] = mask  # whole blocks and pieces, and some targets
    for room in each_room(tensors):
        found, right = (
            f(tensors, reduction="none", **settings, **room) for f in (partial(results, linear_cross_entropy), exact)
        )
        if "label_smoothing" in settings:  # whose sum of logits overflows, as in PyTorch's f32
            right["loss"] = by_pytorch(**tensors, reduction="none", **settings).detach().double()
        torch.testing.assert_close(found.pop("loss"), right.pop("loss").float())
        assert_agree(found, right, torch.float)


@pytest.mark.parametrize("shape", [{"tokens": (0,)}, {"tokens": (2, 0)}, {"tokens": ()}, {"words": 1}, {"size": 0}])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_degenerate_sizes(place, shape, reduction):
    assert_right(problem(place=place, dtype=torch.half, **shape), reduction=reduction)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_all_ignored_gives_gradients_of_zero(place, reduction):
    tensors = problem(place=place, dtype=torch.half)
    tensors["target"].fill_(-100)
    found = assert_right(tensors, reduction=reduction)
    assert not found["weight"].any() and bool(found["loss"].isnan().any()) == (reduction == "mean")


@pytest.mark.parametrize("word", [-1, WORDS, 2**32 + 5, -(2**63)])
def test_a_target_that_is_no_word_gives_nan(place, word):
    tensors = problem(place=place)
    tensors["target"][4] = word
    for room in each_room(tensors):
        found = results(linear_cross_entropy, tensors, reduction="none", **room)
        assert found["loss"].isnan().nonzero().tolist() == found["input"].isnan().all(1).nonzero().tolist() == [[4]]
        assert found["weight"].isnan().all()


def test_strided_tensors_and_narrow_targets(place):
    tensors = problem((4, 6), words=2 * WORDS, size=32, place=place)
    views = {
        "input": tensors["input"][:, 1::2, ::2].transpose(0, 1),
        "weight": tensors["weight"].T.contiguous().T[::2, 3:19],
        "bias": tensors["bias"][::2],
        "target": (tensors["target"] % WORDS).int()[:, ::2].T,
    }
    for room in each_room(views):
        assert_right(views, reduction="none", **room)
    assert_right(views | {"target": views["target"].clamp(max=156).byte()})  # -100 as a byte


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weight": torch.zeros(WORDS, 16).half()}, "'weight' is torch.float16, but 'input' is torch.float32"),
        ({"input": torch.zeros(12, 16).double()}, "'input' is torch.float64"),
        ({"target": torch.zeros(12, WORDS)}, "'target' is torch.float32"),
        ({"target": [1, 2]}, "'target' must be a PyTorch tensor, not list"),
        ({"target": torch.zeros(11).long()}, r"'target' has the shape \(11,\), but must have \(12,\)"),
        ({"weight": torch.zeros(16, WORDS)}, r"'input' has the shape \(12, 16\), but must have \(12, 1411\)"),
        ({"weight": torch.zeros(0, 16)}, "one or more words"),
        ({"bias": torch.zeros(1, WORDS)}, "'bias' has the shape"),
        ({"bias": torch.zeros(WORDS, device="meta")}, "'bias' is on meta, but 'input' is on cpu"),
        ({"reduction": "avg"}, "no reduction 'avg'"),
        ({"label_smoothing": 1.5}, "between 0 and 1"),
        ({"softcap": 0}, "positive and finite"),
        ({"memory": -1}, "number of bytes"),
    ],
)
def test_refusals(change, cause):
    with pytest.raises(evtc.Error, match=cause):
        linear_cross_entropy(**problem() | change)


def test_second_gradients_are_refused():
    tensors = problem()
    with pytest.raises(evtc.Error, match="gradients of gradients"):
        torch.autograd.grad(linear_cross_entropy(**tensors), tensors["input"], create_graph=True)


def test_one_compiled_graph_serves_any_number_of_tokens(place):
    torch.compiler.reset()
    settings = {"reduction": "none", "label_smoothing": 0.1, "memory": 12 * 1280 * 4, "options": {"math": "precise"}}
    backend = "inductor" if place == "cuda" else "aot_eager"
    compiled = torch.compile(linear_cross_entropy, backend=backend, fullgraph=True, dynamic=True)
    assert_right(problem((10,), place=place), compiled, **settings)
    with torch.compiler.set_stance("fail_on_recompile"):
        for tokens in (12, 13, 100):  # all blocks kept, three, and none
            assert_right(problem((tokens,), place=place), compiled, **settings)
    with torch.no_grad():
        tensors = problem(place=place)
        torch.testing.assert_close(compiled(**tensors, softcap=3.0), by_pytorch(**tensors, softcap=3.0))


@pytest.mark.parametrize(
    ("dtype", "settings"), list(zip(DTYPES, [{}, {"label_smoothing": 0.25}, SETTINGS[2]], strict=True))
)
def test_a_compiler_sees_the_gradients_of_logits_that_are_all_kept(place, dtype, settings):
    """So it can free the input before it makes that gradient, and the peak is lower than with stored logits."""
    torch.compiler.reset()
    compiled = torch.compile(linear_cross_entropy, fullgraph=True, dynamic=False)
    _, (_, backward) = run_and_get_code(assert_right, problem(dtype=dtype, place=place), compiled, **settings)
    assert "token_losses_backward" not in backward


def test_an_exported_graph_has_no_bound_on_its_tokens():
    class Model(torch.nn.Module):
        def forward(self, input, weight, target):
            return linear_cross_entropy(input, weight, target)

    rows = {0: torch.export.Dim("tokens")}
    exported = torch.export.export(Model(), (), problem(biased=False), dynamic_shapes=(rows, None, rows))
    assert_right(problem((30,), biased=False), exported.module())


@pytest.mark.parametrize("words", [2048, 1024])
def test_the_operators_are_pure_and_described_rightly(words):
    tensors = problem()
    settings = f"[0.0, 3.0, {room_for(tensors, words)}, null, null]"
    learned = (tensors["input"], tensors["weight"].T.contiguous().T, tensors["bias"])
    arguments, checks = (*learned, tensors["target"].clamp(min=0), settings, True), ("test_schema", "test_faketensor")
    torch.library.opcheck(torch.ops.evtc.token_losses, arguments, test_utils=checks)
    with torch.no_grad():
        losses, *saved = torch.ops.evtc.token_losses(*arguments)
        arguments = (*(each.detach() for each in learned), saved, losses, settings, [True] * 3)
        torch.library.opcheck(torch.ops.evtc.token_losses_backward, arguments, test_utils=checks)


@pytest.mark.parametrize("words", ROOMS)
def test_a_cuda_graph_follows_the_targets(cuda, words):
    """Capturing fails if anything waits for the GPU."""
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        tensors = problem((64,), size=64, dtype=torch.bfloat16, place=cuda)
        step = partial(results, linear_cross_entropy, tensors, memory=room_for(tensors, words))
        step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            found = step()
        for _ in range(2):
            tensors["target"].copy_(tensors["target"].roll(3))
            graph.replay()
            assert_agree(found, exact(tensors), torch.bfloat16)


@pytest.mark.parametrize("memory", [2 << 30, 8 << 20])
def test_a_real_vocabulary_on_cuda(cuda, memory):
    tensors = problem((1000,), words=50257, size=768, dtype=torch.bfloat16, place=cuda)
    assert_right(tensors, reduction="none", memory=memory)


def test_a_vocabulary_on_two_ranks(tmp_path):
    script, environment = Path(__file__).with_name("loss_ranks.py"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, script, rank, tmp_path / "store"], env=environment) for rank in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
