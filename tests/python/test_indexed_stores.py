"""Outputs that are written only in part, as by Cache[slots] = value."""

import json
import pickle

import numpy as np
import pytest

import evtc

append = evtc.gemm("D = relu(accum); Cache[slots] = accum")
SLOTS = [5, -1, 0, 9]  # two lie outside


@evtc.gemm
def listed(accum, slots, Cache):
    Cache[slots] = accum
    return evtc.relu(accum), Cache


def arrays():
    a, b = np.arange(-6.0, 6, dtype=np.float32).reshape(4, 3), np.arange(24, dtype=np.float32).reshape(3, 8)
    return a, b, np.array(SLOTS), np.full((7, 8), 0.5, np.float32)


def written(cache, product):
    result = cache * 1
    result[5], result[0] = product[0], product[2]
    return result


@pytest.fixture
def given(torch, integers, place):
    torch.compiler.reset()
    a, b, cache = (integers(*shape, on=place).float() for shape in [(4, 3), (3, 8), (7, 8)])
    return a, b, torch.tensor(SLOTS, device=place), cache


WAYS = {
    "keyword": lambda a, b, s, c: append(a, b, slots=s, Cache=c),
    "out": lambda a, b, s, c: append(a, b, slots=s, out={"Cache": c}),
    "out of all": lambda a, b, s, c: append(a, b, slots=s, out=(a @ b, c)),
    "out of the rest": lambda a, b, s, c: append(a, b, slots=s, Cache=c, out=a @ b),
    "both": lambda a, b, s, c: append(a, b, slots=s, Cache=c, out={"Cache": c}),
    "position": lambda a, b, s, c: listed(a, b, s, c),
}
EAGER_WAYS = {
    "simulator": lambda a, b, s, c: listed(a, b, s, Cache=c, options={"device": "sim"}),
    "reference": lambda a, b, s, c: listed.reference(a, b, s, c),
    "prepared": lambda a, b, s, c: append.prepare(B=b)(a, slots=s, Cache=c),
    "pickled": lambda a, b, s, c: pickle.loads(pickle.dumps(listed))(a, b, s, c),
}


@pytest.mark.parametrize("way", [*WAYS, *EAGER_WAYS])
def test_it_is_updated_in_place_and_returned(way):
    a, b, slots, _ = arrays()
    whole = np.full((2, 8, 7), 0.5, np.float32)
    cache = whole[1].T
    expected = written(cache, a @ b)
    d, returned = (WAYS | EAGER_WAYS)[way](a, b, slots, cache)
    assert returned is cache and np.array_equal(cache, expected) and np.array_equal(d, np.maximum(a @ b, 0))
    assert (whole[0] == 0.5).all()


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("'Cache' is written only in part, so .* pass Cache=", lambda a, b, s, c: append(a, b, slots=s)),
        ("'Cache' is written only in part", lambda a, b, s, c: append(a, b, slots=s, Cache=None)),
        ("'Cache' is written only in part", lambda a, b, s, c: append.explain(a, b, slots=s)),
        ("'Cache' is written only in part", lambda a, b, s, c: append(a, b, slots=s, out=a @ b)),
        ("did you mean 'Cache'", lambda a, b, s, c: append(a, b, slots=s, cache=c)),
        ("'Cache' is given twice", lambda a, b, s, c: append(a, b, slots=s, Cache=c, out={"Cache": c.copy()})),
        ("'slots' is given twice", lambda a, b, s, c: listed(a, b, s, c, slots=s)),
        ("only A, B, slots and Cache go by position", lambda a, b, s, c: listed(a, b, s, c, c)),
        ("only A and B go by position", lambda a, b, s, c: append(a, b, s, c)),
        ("'Cache' is an array that cannot be written", lambda a, b, s, c: listed(a, b, s, frozen(c))),
        ("'Cache' is an array that cannot be written", lambda a, b, s, c: listed(a, b, s, c.astype(">f4"))),
        ("'Cache' is float64", lambda a, b, s, c: listed(a, b, s, c.astype(float))),
        ("'Cache' must be an array", lambda a, b, s, c: listed(a, b, s, c.tolist())),
        ("'Cache' must be an array", lambda a, b, s, c: listed(a, b, s, 0.0)),
        ("'Cache' overlaps 'B'", lambda a, b, s, c: listed(a, c[:3], s, c)),
        ("an index must be an integer, but 'slots'", lambda a, b, s, c: listed(a, b, s * 1.0, c)),
        ("'Cache' is written by each call, so it cannot be prepared", lambda a, b, s, c: append.prepare(Cache=c)),
        ("cannot be called 'out'", lambda a, b, s, c: evtc.gemm("out[slots] = accum")),
    ],
)
def test_mistakes_are_named_and_write_nothing(cause, call):
    *others, cache = arrays()
    with pytest.raises(evtc.Error, match=cause):
        call(*others, cache)
    assert (cache == 0.5).all()


def test_check_and_explain_leave_it_alone(given):
    *others, cache = given
    before = cache.clone()
    assert listed.check(*others, cache, options={"device": "sim"})
    assert "written in part" in listed.explain(*others, cache.to("meta") if cache.is_cpu else cache)
    assert "the gradient of B" in listed.explain_gradient(others[0], others[1].requires_grad_(), others[2], cache)
    assert cache.equal(before) and cache._version == 0


def test_autograd_learns_of_the_write(torch, given):
    a, b, slots, cache = given
    scale = torch.ones((), requires_grad=True)
    earlier = (scale * cache).sum()
    listed(a, b, slots, cache)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


def test_what_pytorch_cannot_write_in_place_is_refused(torch, given):
    *others, cache = given
    before, leaf = cache.clone(), cache.detach().requires_grad_()
    for cause, wrong in [
        ("'Cache' is an array that cannot be written", torch._neg_view(cache)),
        ("'Cache' give several elements one address", cache[:1].expand(7, 8)),
        ("'Cache' is written in place, so it cannot be a leaf", leaf),
        ("'Cache' is written in place, so it cannot be a leaf", leaf[1:]),
    ]:
        with pytest.raises(evtc.Error, match=cause):
            listed(*others, wrong)
    assert cache.equal(before)
    with torch.no_grad():
        assert listed(*others, leaf)[1].equal(written(before, others[0] @ others[1]))


both = evtc.gemm("Keys[slots] = accum; Values[slots] = -accum * accum; D = relu(accum)")


def two_steps(torch, store, a, b, slots, first):
    """Writes views of one tensor twice, partly at the same places, and reads it between the two."""
    whole = first * 1
    d = store(a, b, slots, whole[0], whole[1])
    between = whole * 2
    return d, between, store(2 * a, b, slots.flip(0) * 5 // 9, whole[0], whole[1]), whole


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
@pytest.mark.parametrize("wanted", ["ab", "c", "abc"])
def test_gradients_reach_the_values_and_the_earlier_contents(torch, given, backend, wanted):
    def by_evtc(a, b, slots, keys, values):
        return both(a, b, slots=slots, Keys=keys, Values=values)[0]

    def by_pytorch(a, b, slots, keys, values):
        product, kept = a @ b, (slots >= 0) & (slots < 7)
        keys[:][slots[kept]], values[:][slots[kept]] = product[kept], -(product[kept] ** 2)
        return product.relu()

    a, b, slots, cache = given
    slots = torch.tensor([5, -1, 2, 9], device=slots.device)
    named = {"a": a, "b": b, "c": torch.stack([cache, -cache])}
    leaves = [named[name].requires_grad_() for name in wanted]
    model = torch.compile(two_steps, backend=backend, fullgraph=True) if backend else two_steps
    results = [run(torch, store, a, b, slots, named["c"]) for run, store in [(model, by_evtc), (two_steps, by_pytorch)]]
    weights = [torch.arange(each.numel(), device=a.device).view(each.shape) % 5 for each in results[0]]
    losses = [sum((each * weight).sum() for each, weight in zip(result, weights, strict=True)) for result in results]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, leaves) for loss in losses), rtol=0, atol=0)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_callers_tensor_carries_the_gradient(torch, given, is_compiled):
    a, b, slots, cache = given
    call = torch.compile(WAYS["out"], backend="aot_eager", fullgraph=True) if is_compiled else WAYS["out"]
    assert call(a, b.requires_grad_(), slots, cache)[1] is cache
    assert torch.autograd.grad(cache.sum(), b)[0].equal((a[0] + a[2])[:, None].expand(3, 8))


def test_a_call_that_autograd_records_does_not_copy_it(torch, given):
    a, b, slots, cache = given
    cache = cache.new_zeros(1 << 16, 8)
    with torch.profiler.profile(profile_memory=True) as profile:
        listed(a, b.requires_grad_(), slots, cache)
    sizes = [max(event.cpu_memory_usage, event.device_memory_usage) for event in profile.events()]
    assert 0 < max(sizes) < cache.nbytes and cache.requires_grad


@pytest.mark.parametrize("way", WAYS)
def test_one_compiled_graph_writes_it_at_every_size(torch, integers, place, way):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(WAYS[way], backend=counter, fullgraph=True, dynamic=True)
    for rows, room in [(4, 11), (6, 20), (9, 13)]:
        a, b, cache = (integers(*shape, on=place) for shape in [(rows, 3), (3, 8), (room, 8)])
        slots, expected = torch.randperm(room, device=place)[:rows], cache.clone()
        expected[slots] = a @ b
        d, returned = compiled(a, b, slots, cache)
        assert returned is cache and cache.equal(expected) and d.equal((a @ b).relu())
    assert counter.frame_count == 1


def test_inductor_makes_no_copy_of_it(torch, given):
    from torch._inductor.utils import run_and_get_code

    a, b, _, cache = given
    expected = written(cache, a @ b)
    _, (code,) = run_and_get_code(torch.compile(lambda *all: listed(*all)[0], fullgraph=True), *given)
    assert cache.equal(expected) and "run_into" in code and "empty_strided" not in code.partition("def call(")[2]


def test_tracers_subclasses_and_counters(torch, given):
    from torch.testing._internal.two_tensor import TwoTensor
    from torch.utils.flop_counter import FlopCounterMode

    class Model(torch.nn.Module):
        def forward(self, a, b, slots, cache):
            return listed(a, b, slots, cache)[0]

    a, b, slots, cache = given
    expected = written(cache, a @ b)
    exported = torch.export.export(Model(), (-a, b, slots, cache.clone()))
    assert "run_into" in str(exported.graph)
    traced = torch.jit.trace(Model(), (-a, b, slots, cache.clone()))
    for module in (exported.module(), exported.run_decompositions().module(), traced):
        fresh = cache.clone()
        assert module(a, b, slots, fresh).equal((a @ b).relu()) and fresh.equal(expected)
    pair = TwoTensor(cache.clone(), -cache)
    assert listed(a, b, slots, pair)[1] is pair and pair.a.equal(expected) and pair.b.equal(written(-cache, a @ b))
    meta = [each.to("meta") for each in given]
    d, returned = listed(*meta)
    assert d.shape == (4, 8) and returned is meta[3]
    with pytest.raises(evtc.Error, match="'Cache' is written only in part"):
        listed(*meta[:3])
    with pytest.raises(evtc.Error, match="'Cache' is on meta"):
        listed(a, b, slots, meta[3])
    with FlopCounterMode(display=False) as counter:
        listed(*given)
    assert counter.get_total_flops() == 2 * 4 * 3 * 8 and cache.equal(expected)


def test_opcheck(torch, given):
    import evtc.torch_op  # noqa: F401

    a, b, slots, cache = given
    description = json.dumps(["D = relu(accum); Cache[slots] = accum", {}])
    torch.library.opcheck(torch.ops.evtc.run_into.default, (description, "A B slots", [a, b, slots], [a @ b, cache]))
    arguments = (description, "A B slots Cache", [a, b.requires_grad_(), slots, cache.requires_grad_()])
    torch.library.opcheck(torch.ops.evtc.run.default, arguments)


def test_autocast_casts_the_operands_and_not_the_cache(torch, given, place):
    a, b, slots, cache = given
    expected = written(cache, a @ b)
    with torch.autocast(place, torch.bfloat16):
        d, returned = append(a + 2**-12, b, slots=slots, out={"Cache": cache})
    assert d.dtype == torch.bfloat16 and returned is cache
    torch.testing.assert_close(cache, expected, rtol=0, atol=2**-9)


def test_a_convolution_with_channels_first(torch, integers, place):
    f = evtc.conv("Images[slots] = accum", channels="first")
    x, w, images = (integers(*shape, on=place).float() for shape in [(2, 3, 5, 6), (4, 3, 2, 2), (3, 4, 4, 5)])
    slots, expected = torch.tensor([2, 0], device=place), images.clone()
    expected[slots] = torch.nn.functional.conv2d(x, w.requires_grad_())
    assert f(x, w, slots=slots, Images=images).equal(expected)
    assert torch.equal(*(torch.autograd.grad(each.square().sum(), w)[0] for each in (images, expected)))
