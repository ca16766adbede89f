"""Programs that write their product out, or index by tensors, under PyTorch."""

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


@evtc.gemm
def gated(A, B, Up, rows, scale):
    accum = A[rows] @ evtc.concat((B, Up), dim=-1)
    gate, up = evtc.chunk(accum, 2)
    return evtc.relu(gate) * up * scale


def gated_by_pytorch(x, gate, up, rows, scale):
    return (x[rows] @ gate).relu() * (x[rows] @ up) * scale


@evtc.gemm
def lora(A, B, U, V):
    return evtc.matmul(evtc.concat((A, U), dim=-1), evtc.transpose(evtc.concat((B, V), dim=-1)))


@evtc.gemm
def router(accum, table, ids):
    weights, experts = evtc.topk(accum + table[ids], 2)
    return weights, experts


def router_by_pytorch(x, w, table, ids):
    return (x @ w + table[ids]).sort(descending=True, stable=True)[0][:, :2]


@pytest.fixture
def leaves(integers, place):
    torch.compiler.reset()
    return lambda *shapes: [integers(*shape, on=place).float().requires_grad_() for shape in shapes]


@pytest.fixture
def given(leaves, place):
    x, gate, up, scale = leaves((6, 8), (10, 8), (10, 8), (10,))
    return x, gate.T, up.T, torch.tensor([5, 0, 5, 2], device=place), scale


def require_same(found, expected, arguments):
    leaves = [each for each in arguments if each.requires_grad]
    seed = (torch.arange(expected.numel(), device=found.device) % 3).view(expected.shape).to(expected.dtype)
    gradients = [torch.autograd.grad(each, leaves, seed) for each in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), rtol=0, atol=0)
    return gradients[0]


@pytest.mark.parametrize("device", ["auto", "sim"])
def test_weights_get_gradients_in_their_own_layout(given, leaves, device):
    gradients = require_same(gated(*given, options={"device": device}), gated_by_pytorch(*given), given)
    assert [each.stride() for each in gradients] == [(8, 1), (1, 8), (1, 8), (1,)]
    x, w, u, v = arguments = leaves((2, 6, 8), (10, 8), (2, 6, 4), (10, 4))
    gradients = require_same(lora(*arguments, options={"device": device}), x @ w.T + u @ v.T, arguments)
    assert all(each.is_contiguous() for each in gradients)


def test_the_gradients_of_two_weights_are_one_kernel():
    x, gate, up = (
        torch.empty(rows, 512, dtype=torch.half, device="meta", requires_grad=True) for rows in (4096, 8192, 8192)
    )
    f = evtc.gemm("D = A @ concat((B, Up), dim=-1)", arch="sm_90a")
    step = f.explain_gradient(x, gate.T, Up=up.T).partition("==== the gradient of B")[2]
    assert "wgmma, 1 kernel" in step and "d_Up: f16[8192, 512]" in step


@pytest.mark.parametrize("name", ["gated", "lora", "router"])
def test_one_graph_and_its_gradient_serve_all_sizes(leaves, place, name):
    from torch._dynamo.testing import CompileCounterWithBackend

    ours, theirs = {
        "gated": (lambda *all: gated(*all), gated_by_pytorch),
        "lora": (lambda *all: lora(*all), lambda x, w, u, v: x @ w.T + u @ v.T),
        "router": (lambda *all: router(*all)[0], router_by_pytorch),
    }[name]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(ours, backend=counter, fullgraph=True, dynamic=True)
    for tokens, count, k, n in [(6, 4, 8, 10), (9, 7, 5, 14), (3, 11, 16, 6)]:
        ids = torch.arange(count, device=place) * 2 % tokens
        arguments = {
            "gated": (*leaves((tokens, k), (k, n), (k, n)), ids, *leaves((n,))),
            "lora": leaves((tokens, k), (n, k), (tokens, count), (n, count)),
            "router": (*leaves((count, k), (k, n), (tokens, n)), ids),
        }[name]
        require_same(compiled(*arguments), theirs(*arguments), arguments)
    assert counter.frame_count == 1


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_autocast_casts_what_is_moved_into_an_operand(given, place, is_compiled, is_recorded):
    x, gate, up, rows, _ = given
    scale = torch.full((10,), 1 + 2**-10, device=place)  # bf16 would round it to 1
    options = {"types": {"D": "f32"}}
    call = lambda *all: gated(*all, options=options)  # noqa: E731
    call = torch.compile(call, backend="aot_eager", fullgraph=True) if is_compiled else call
    expected = gated_by_pytorch(x, gate, up, rows, scale)
    with torch.autocast(place, torch.bfloat16), torch.set_grad_enabled(is_recorded):
        found = call(x, gate * (1 + 2**-10), up * (1 + 2**-10), rows, scale)
        assert "Up: bf16" in gated.explain(*given) and "Up: f32" in gated.explain(*given, options={"dtype": "f32"})
    assert found.equal(expected) and found.requires_grad == is_recorded


@pytest.mark.parametrize(
    ("product", "cast"),
    [
        ("transpose(A)[::-1] @ interleave(B, W)", "A B W"),
        ("chunk(concat((A, W)), 2, 0)[1] @ repeat(detach(B), 2, -1)", "A B W"),
        ("A @ W + B", "A W"),
        ("cast(rms_norm(A) * W, bf16) @ B", "B"),
        ("rms_norm(A) @ concat((B, W), dim=-1)", ""),  # f32 by f32, which a cast of B would turn into a fault
    ],
)
def test_autocast_leaves_the_other_inputs_of_a_product(leaves, place, product, cast):
    inputs = dict(zip("ABW", leaves((8, 8), (8, 8), (8, 8)), strict=True))
    with torch.autocast(place, torch.bfloat16):
        signature = evtc.gemm(f"D = {product}").explain(**inputs)
    assert [name for name in inputs if f"\n  {name}: bf16" in signature] == cast.split()


def test_any_of_the_products_inputs_may_be_prepared(given):
    x, gate, up, rows, scale = given
    layer, expected = (
        gated.prepare(B=gate, Up=up),
        gated_by_pytorch(x, gate.detach().clone(), up.detach().clone(), rows, scale),
    )
    with torch.no_grad():
        gate.zero_(), up.zero_()
    require_same(layer(x, rows=rows, scale=scale), expected, (x, scale))
    assert layer.check(x, rows=rows, scale=scale, options={"device": "sim"})


def test_a_fault_in_the_product_is_placed_in_the_function(given):
    x, gate, up, rows, scale = given
    with pytest.raises(evtc.Error, match=r"test_products.py:\d+:\d+: error: .*\n    accum = A\[rows\] @"):
        gated(x, gate, up[1:], rows, scale)


def test_parameters_go_by_position_only_after_a_and_b(given):
    @evtc.gemm
    def gathered(A, rows, B):
        return A[rows] @ B

    x, w, _, rows, _ = given
    assert gathered(x, w, rows=rows).equal(x[rows] @ w)
    with pytest.raises(evtc.Error, match="only A and B go by position"):
        gathered(x, rows, w)


def test_tf32_reaches_all_that_is_joined(place):
    f = evtc.gemm("D = concat((A, U), dim=-1) @ concat((B, V), dim=0)", dtype="tf32")
    a, b, u, v = (torch.full((16, 16), 1 + 2**-12, device=place, requires_grad=True) for _ in range(4))
    assert "V: tf32[16, 16]" in f.explain(a, b, U=u, V=v)
    result = f(a, b, U=u, V=v)
    result.sum().backward()
    assert (result == 32).all() and all((leaf.grad == 16).all() for leaf in (a, b, u, v))
    assert evtc.gemm("D = A @ concat((B, Up), dim=-1)", dtype="tf32").check(
        a.detach(), b.detach(), Up=torch.randn_like(v)
    )


@pytest.mark.parametrize("program", ["D: f32 = accum", "D: f32 = rms_norm(accum)"])
def test_an_invariant_row_keeps_its_bits_at_every_m(torch, cuda, program):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(shape, generator=generator).to(cuda, torch.bfloat16) for shape in [(4096, 4096), (4096, 520)])
    f = evtc.gemm(program, invariant=True)
    among_all = f(a, b)
    assert [m for m in range(1, 4097) if not f(a[-m:], b).equal(among_all[-m:])] == []
