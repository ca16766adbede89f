"""f.check_kernel and evtc.testing, on PyTorch's kernels and on ones with planted faults."""

import inspect
import itertools

import numpy as np
import pytest

import evtc
from evtc.testing import assert_matches, fixed

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
functional = torch.nn.functional

LAYER = evtc.gemm("D = relu(accum + bias)")


def normal(*shape, dtype=torch.half, on="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape))).to(on, dtype)


def product(a, b):
    return a.float() @ b.float()


def layer(A, B, bias, accum=None):
    return torch.relu((product(A, B) if accum is None else accum) + bias).to(A.dtype)


def sums_in_f16(A, B, bias):
    total = 0
    for a, b in zip(A.chunk(8, 1), B.chunk(8), strict=True):
        total = (total + product(a, b)).half()
    return layer(A, B, bias, total.float())


def truncates(A, B, bias):
    return (layer(A.float(), B, bias).view(torch.int32) & ~0x1FFF).view(torch.float32).half()


def changes_its_input(A, B, bias):
    return layer(A, B, bias.mul_(2) / 2)


def reads_past_the_bias(A, B, bias):
    return layer(A, B, bias + 0 * bias.as_strided(bias.shape, (1,), bias.storage_offset() + 1))


FAULTS = {
    "drops the tail of k: the last 8": lambda A, B, bias: layer(A[:, :-8], B[:-8], bias),
    "both operands to a narrower type, bf16": lambda A, B, bias: layer(A, B, bias, product(A.bfloat16(), B.bfloat16())),
    "'bias' transposed": lambda A, B, bias: layer(A, B, bias[:, None]),
    "product is 1.02 times": lambda A, B, bias: layer(A, B, bias, 1.02 * product(A, B)),
    "ignores 'bias'": lambda A, B, bias: layer(A, B, 0),
    "leaves out the program's maximum": lambda A, B, bias: (product(A, B) + bias).half(),
    "rounds accum to a narrower type, f16": lambda A, B, bias: layer(A, B, bias, product(A, B).half().float()),
    "reads 'B' as if it were contiguous": lambda A, B, bias: layer(A, B.as_strided(B.shape, (B.shape[1], 1)), bias),
    "past the last whole tile": lambda A, B, bias: functional.pad(layer(A[:16], B, bias), (0, 0, 0, 4)),
    "narrower type": sums_in_f16,
    "truncates to f16": truncates,
    "bias: the kernels changed": changes_its_input,
    "reading the poison outside a tensor": reads_past_the_bias,
    "D: the kernel's is f32": lambda A, B, bias: layer(A, B, bias).float(),
    "has shape (1, 20, 20)": lambda A, B, bias: layer(A, B, bias)[None],
}


@pytest.mark.parametrize("k", [256, 16384])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_planted_fault_fails_and_is_named(place, cause, k):
    result = LAYER.check_kernel(
        FAULTS[cause], normal(20, k, on=place), normal(20, k, on=place).flip(0, 1).T, bias=normal(20, on=place)
    )
    assert not result and not result.proved_little
    assert cause in str(result)


@pytest.mark.parametrize("fault", [None, "swapped nibbles", "a scale from the wrong block"])
def test_a_decoder_of_packed_weights_is_judged(place, fault):
    def kernel(A, B, scales):
        halves = (B >> 4, B & 15) if fault == "swapped nibbles" else (B & 15, B >> 4)
        scales = scales[[0, 1, 2, 2]] if fault == "a scale from the wrong block" else scales
        codes = torch.stack(halves, 1).flatten(0, 1).float()
        return product(A, ((codes - 8) * scales.repeat_interleave(128, 0)).half()).half()

    f = evtc.gemm("D: f16 = A @ cast((unpack(B, u4, dim=0) - 8) * repeat(scales, 128, dim=0), f16)")
    packed = torch.randint(256, (256, 24), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).to(place)
    report = f.check_kernel(kernel, normal(20, 512, on=place), packed, scales=normal(4, 24, on=place))
    assert report.ok == (fault is None), report


def test_the_fills_find_what_the_given_data_hide():
    def unstable(A, B):
        powers = product(A, B).exp()
        return (powers / powers.sum(-1, keepdim=True)).half()

    report = str(evtc.gemm("D = softmax(accum, dim=-1)").check_kernel(unstable, normal(32, 16) / 4, normal(16, 40)))
    assert (
        "given      seed 0   ok" in report
        and "special    seed 1   FAILED" in report
        and "leaves out the program's subtract" in report
    )
    with pytest.raises(
        AssertionError, match=r"(?s)<lambda> does not match.*integer    seed 0   FAILED.*ignores 'bias'"
    ):
        assert_matches(LAYER, FAULTS["ignores 'bias'"], normal(16, 32), normal(32, 16), bias=torch.zeros(16).half())


def test_tf32_may_be_truncated_and_is_still_exact_on_the_fills():
    def truncating(A, B):
        return product(*((x.view(torch.int32) & ~0x1FFF).view(torch.float32) for x in (A, B)))

    operands = normal(16, 2048, dtype=torch.float), normal(2048, 16, dtype=torch.float)
    result = evtc.gemm("D = accum", dtype="tf32").check_kernel(truncating, *operands)
    assert result and "integer    seed 1   ok     D is exact" in str(result), str(result)
    assert "truncates both operands to a narrower type, tf32" in str(
        evtc.gemm("D = accum").check_kernel(truncating, *operands)
    )


def swiglu(A, B):
    gate, up = product(A, B).chunk(2, -1)
    return (functional.silu(gate) * up).to(A.dtype)


RIGHT = {
    "D = accum": lambda A, B: A @ B,
    "D = accum + bias": lambda A, B, bias: functional.linear(A, B.T, bias),
    "D = alpha * accum + 0.5 * C": lambda A, B, alpha, C: torch.addmm(
        C.float(), A.float(), B.float(), alpha=alpha, beta=0.5
    ).to(A.dtype),
    "D = gelu(accum + bias)": lambda A, B, bias: functional.gelu(product(A, B) + bias).to(A.dtype),
    "gate, up = chunk(accum, 2); D = silu(gate) * up": swiglu,
    "D = softmax(accum, dim=-1)": lambda A, B: product(A, B).softmax(-1).to(A.dtype),
    "D = layer_norm(accum + C)": lambda A, B, C: functional.layer_norm(product(A, B) + C, C.shape[1:]).to(A.dtype),
    "D = relu(accum * rsqrt(bias))": lambda A, B, bias: (
        (product(A, B) * bias.float().rsqrt()).fmax(A.new_zeros(()).float()).to(A.dtype)
    ),
    "I = argmax(accum, dim=-1); S: f32 = sum(accum, dim=0); return I, S": lambda A, B: (
        product(A, B).argmax(-1),
        product(A, B).sum(0),
    ),
    "accum = A[ids] @ B; D = accum + C[ids]": lambda A, B, ids, C: (product(A[ids], B) + C[ids]).to(A.dtype),
    "L: f32 = logsumexp(accum, dim=-1) - sum(where(index(1) == ids[:, None], accum, 0), dim=-1)": (
        lambda A, B, ids: functional.cross_entropy(product(A, B), ids, reduction="none")
    ),
}


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float])
@pytest.mark.parametrize("program", RIGHT)
def test_a_right_kernel_passes(place, program, dtype):
    given = {"A": normal(24, 800) / 32, "B": normal(800, 32), "C": normal(24, 32), "bias": normal(32).abs()}
    given = {name: tensor.to(place, dtype) for name, tensor in given.items()}
    given |= {"alpha": 1.3, "ids": torch.arange(24, device=place).flip(0)}
    fn = RIGHT[program]
    assert_matches(evtc.gemm(program), fn, **{name: given[name] for name in inspect.signature(fn).parameters})


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float])
@pytest.mark.parametrize("shape", [(64, 64, 256), (16, 128, 16384), (1024, 1024, 16384)])
def test_cublas_and_inductor_pass_on_cuda(cuda, shape, dtype):
    m, n, k = shape
    operands, bias = (
        (normal(m, k, dtype=dtype, on=cuda), normal(n, k, dtype=dtype, on=cuda).T),
        normal(n, dtype=dtype, on=cuda),
    )
    assert_matches(evtc.gemm("D = accum"), torch.matmul, *operands)
    assert_matches(LAYER, torch.compile(layer, dynamic=False), *operands, bias=bias)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_a_convolution_gets_its_channels_where_it_has_them(place, dtype):
    f = evtc.conv("D = accum", channels="first", padding=1)
    x = normal(2, 16, 6, 6, dtype=dtype, on=place).contiguous(memory_format=torch.channels_last)
    w = normal(8, 16, 3, 3, dtype=dtype, on=place)
    assert_matches(f, lambda x, w: functional.conv2d(x, w, padding=1), x, w)
    result = f.check_kernel(lambda x, w: functional.conv2d(x[:, :-4], w[:, :-4], padding=1), x, w)
    assert "tail of the channels: the last 4 of 16" in str(result)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float])
def test_cudnn_passes_on_cuda(cuda, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    x, w = (
        normal(*shape, dtype=dtype, on=cuda).contiguous(memory_format=torch.channels_last)
        for shape in ((8, 512, 14, 14), (256, 512, 3, 3))
    )
    assert_matches(
        evtc.conv("D = accum", channels="first", padding=1), lambda x, w: functional.conv2d(x, w, padding=1), x, w
    )


def test_groups_are_filled_as_a_library_takes_them():
    seen = []

    def along_k(A, B, ends):
        seen.append(ends.tolist())
        starts = [0, *seen[-1]]
        return torch.stack([product(A[:, i:j], B[i:j]) for i, j in itertools.pairwise(starts)]).half()

    f = evtc.gemm("D = matmul(A, B, offsets=ends)")
    assert_matches(
        f, along_k, normal(8, 256), normal(256, 8), ends=torch.tensor([64, 128, 192, 256], dtype=torch.int32)
    )
    assert all(ends == sorted(ends) and ends[-1] == 256 and not any(end % 16 for end in ends) for ends in seen)
    assert any(len(set(ends)) < 4 for ends in seen) and len(set(map(tuple, seen))) > 4


def test_arguments_arrive_as_they_were_given(place):
    @evtc.gemm
    def f(A, B, C, alpha, beta=2.0):
        return alpha * accum + beta * C  # noqa: F821

    a, b, c = normal(9, 24, on=place)[1:, 3:19], normal(8, 16, on=place).T, normal(8, on=place).expand(8, 8)
    kept = []

    def fn(A, B, C, /, *, alpha):
        kept.append(A)
        for mine, given in ((A, a), (B, b), (C, c)):
            assert mine.data_ptr() != given.data_ptr() and mine.data_ptr() % 64 == given.data_ptr() % 64
            assert (mine.shape, mine.stride(), mine.dtype, mine.device) == (
                given.shape,
                given.stride(),
                given.dtype,
                given.device,
            )
        assert alpha == 0.5 and not torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
        return (alpha * product(A, B) + 2 * C.float()).half()

    assert_matches(f, fn, a, b, c, alpha=0.5)
    assert torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
    assert torch.equal(kept[0], a) and not torch.equal(kept[1], a) and len(kept) == 9


def test_given_outputs_are_poisoned_and_guarded(place):
    a, b, bias = normal(16, 32, on=place), normal(32, 16, on=place), normal(16, on=place)
    out = torch.zeros(16, 24, dtype=torch.half, device=place)[:, :16]

    def report(write):
        return str(LAYER.check_kernel(lambda A, B, bias, out: write(out, layer(A, B, bias)), a, b, bias=bias, out=out))

    assert report(torch.Tensor.copy_).endswith(f"ok on {place}")
    assert "leaves elements unwritten" in report(lambda out, d: out[:8].copy_(d[:8]))
    assert "outside its elements" in report(
        lambda out, d: (out.copy_(d), out.as_strided((1,), (1,), out.storage_offset() + 16).zero_())
    )
    assert not out.any()


def test_outputs_in_place_and_in_part(place):
    a, b, c = normal(8, 16, on=place), normal(16, 8, on=place), normal(8, 8, on=place)

    def adds(A, B, C, out):
        assert out["D"].data_ptr() == C.data_ptr()
        C.copy_(product(A, B) + C)

    assert_matches(evtc.gemm("D = accum + C"), adds, a, b, C=c, out={"D": c})
    f = evtc.gemm("Cache[slots] = accum")
    given = {"Cache": normal(20, 8, on=place), "slots": torch.arange(8, device=place)}
    assert_matches(f, lambda A, B, Cache, slots: Cache.index_copy_(0, slots, product(A, B).half()), a, b, **given)
    assert not f.check_kernel(lambda A, B, Cache, slots: Cache[:8].copy_(product(A, B)), a, b, **given)


def test_a_fixed_input_keeps_its_values():
    a, b, bias = normal(8, 16), normal(16, 8), normal(8)

    def holds_the_weight(A, B, bias):
        return layer(A, b, bias)

    assert not LAYER.check_kernel(holds_the_weight, a, b, bias=bias)
    assert_matches(LAYER, holds_the_weight, a, fixed(b), bias=bias)


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_other_libraries(library):
    arrays = pytest.importorskip(library)
    a, b, bias = (arrays.asarray(normal(*shape).numpy()[::-1]) for shape in ((8, 32), (32, 8), (8,)))

    def fn(A, B, bias, factor=1):
        assert type(A) is type(a)
        return arrays.maximum(factor * arrays.einsum("ik,kj", np.float32(A), np.float32(B)) + bias, 0).astype("float16")

    assert_matches(LAYER, fn, a, b, bias=bias)
    assert "2 times" in str(LAYER.check_kernel(lambda A, B, bias: fn(A, B, bias, 2), a, b, bias=bias))


def test_numpy_may_compute_in_f64():
    a, b = normal(8, 32).double().numpy(), normal(32, 8).double().numpy()
    assert_matches(evtc.gemm("D = accum"), lambda A, B: np.float64(A) @ B, a, b)
    assert "writes 'D' transposed" in str(evtc.gemm("D = accum").check_kernel(lambda A, B: (A @ B).T, a, b))


def test_jax_returns_what_it_stores():
    arrays = pytest.importorskip("jax.numpy")
    a, b, cache = (arrays.asarray(normal(*shape, dtype=torch.float).numpy()) for shape in ((8, 32), (32, 8), (20, 8)))

    def fn(A, B, Cache, slots):
        return Cache.at[slots].set(arrays.matmul(A, B, precision="highest"))

    assert_matches(evtc.gemm("Cache[slots] = accum"), fn, a, b, Cache=cache, slots=arrays.arange(8))


def test_a_prepared_operation_keeps_what_it_holds():
    a, b, bias = normal(8, 16), normal(16, 8), normal(8)
    assert_matches(LAYER.prepare(B=b), lambda x, bias: layer(x, b, bias), a, bias=bias)
    assert not LAYER.prepare(B=b).check_kernel(lambda x, bias: layer(x, -b, bias), a, bias=bias)


def test_what_cannot_be_judged_is_refused():
    a, b, bias = normal(8, 16), normal(16, 8), normal(8)
    for fn, cause in [
        (lambda A, B, bias: None, "must return D, but it returned no"),
        (lambda A, B, bias: (A, B), "returned 2"),
        (lambda A, B, bias: 1.5, "'D' must be an array, not float"),
        (a, "takes the kernel first"),
    ]:
        with pytest.raises(evtc.Error, match=cause):
            LAYER.check_kernel(fn, a, b, bias=bias)
    with pytest.raises(evtc.Error, match="'bias' is missing"):
        LAYER.check_kernel(layer, a, b)
    with pytest.raises(ZeroDivisionError):
        LAYER.check_kernel(lambda A, B, bias: 1 / 0, a, b, bias=bias)
