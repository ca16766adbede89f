"""Calls under JAX's transformations. On the host, the custom call runs the interpreter."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import evtc

jax = pytest.importorskip("jax", reason="JAX is not installed")
jnp = jax.numpy

HERE = Path(__file__).parent


@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def platform(request):
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("no GPU for JAX")
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        yield request.param


def small(*shape, dtype="float32"):
    """Integers, whose products and sums are exact in any float type that is used here."""
    return np.random.default_rng([len(shape), *shape]).integers(-2, 3, shape).astype(jnp.dtype(dtype))


def require_same(results, expected):
    for result, value in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        assert (result.dtype, result.shape) == (value.dtype, value.shape)
        np.testing.assert_array_equal(np.asarray(result, "f8"), np.asarray(value, "f8"))


def count(pattern, function, *arguments):
    return len(re.findall(pattern, jax.jit(function).lower(*arguments).compile().as_text()))


IDS, ENDS = np.array([5, 0, 5, 2], "i4"), np.array([2, 2, 6], "i4")
CODES = np.full((4, 5), 0x21, "u1")
NCHW = {"channels": "first", "padding": 1, "stride": 2}
CALLS = {
    "several outputs": (
        evtc.gemm("D = alpha * accum + C; columns = sum(D, dim=0); best = argmax(D, dim=-1); total = sum(D)"),
        {"A": small(6, 8, dtype="f2"), "B": small(8, 5, dtype="f2"), "C": small(6, 5, dtype="f2"), "alpha": 1.5},
    ),
    "an output with an input's name": (
        evtc.gemm("C = C + accum", types={"accum": "f16"}),
        {"A": small(2, 6, 8, dtype="bfloat16").astype("f2"), "B": small(8, dtype="f2"), "C": small(2, 6, dtype="f2")},
    ),
    "fp8": (
        evtc.gemm("D: bf16 = accum * scale; Q: e5m2 = accum; positive = accum > 0", math="precise", arch="sm_89"),
        {"A": small(6, 16, dtype="float8_e4m3fn"), "B": small(16, 5, dtype="float8_e4m3fn"), "scale": small(5)},
    ),
    "tf32": (evtc.gemm("D = accum", dtype="tf32"), {"A": np.eye(4, dtype="f4") * 1.0001, "B": small(4, 4)}),
    "ragged": (
        evtc.gemm("D = matmul(A, B, offsets=ends) + bias[group_index()]"),
        {"A": small(7, 8), "B": small(3, 8, 5), "ends": ENDS, "bias": small(3, 5)},
    ),
    "packed": (
        evtc.gemm("D = A @ cast((unpack(B, u4, dim=0) - 8) * repeat(scale, 8, dim=0), bf16)"),
        {
            "A": small(3, 16, dtype="bfloat16"),
            "B": small(8, 5, dtype="u1"),
            "scale": small(2, 5, dtype="bfloat16"),
        },
    ),
    "channels first": (
        evtc.conv("D = relu(accum + bias) + C; sums = sum(D, dim=0)", **NCHW),
        {"A": small(2, 3, 7, 5), "B": small(4, 3, 3, 3), "bias": small(4), "C": small(2, 4, 4, 3)},
    ),
    "dgrad": (
        evtc.conv("D = accum", kind="dgrad", stride=(2, 1), padding=((1, 0), 2), dilation=(1, 2), groups=2,
                  mode="convolution", input_shape=(-1, 7, 4, 6)),
        {"A": small(2, 3, 4, 4), "B": small(4, 3, 3, 3)},
    ),
    "random": (evtc.gemm("D = accum * (random(seed) < 0.5)"), {"A": small(6, 8), "B": small(8, 5), "seed": -(2**40)}),
    "empty": (evtc.gemm("D = accum + 1; E = accum[:0]"), {"A": small(6, 0), "B": small(0, 5)}),
}  # fmt: skip


@pytest.mark.parametrize("case", CALLS)
def test_jit_computes_what_a_plain_call_does(case):
    f, inputs = CALLS[case]
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    call, expected = lambda arrays: f(**inputs | arrays), f(**inputs)
    require_same(jax.jit(call)(arrays), expected)
    shapes = jax.tree.leaves(jax.eval_shape(call, arrays))
    assert [(each.shape, each.dtype) for each in shapes] == [(e.shape, e.dtype) for e in jax.tree.leaves(expected)]


def test_scalars_may_be_traced_or_constant():
    f, a, b = evtc.gemm("beta: bf16; D = (alpha * accum + beta) * (random(seed) < 0.5)"), small(6, 8), small(8, 5)
    traced = jax.jit(lambda alpha, beta, seed: f(a, b, alpha=alpha, beta=beta, seed=seed))
    for numbers in [{"alpha": 0.5, "beta": 1.001, "seed": 1}, {"alpha": 3, "beta": 2, "seed": -7}]:
        require_same(traced(**numbers), f(a, b, **numbers))
    scaled, bytes_ = evtc.gemm("D = accum * factor"), small(4, 4, dtype="i1")
    require_same(jax.jit(scaled)(bytes_, bytes_, factor=2), scaled(bytes_, bytes_, factor=2))
    signed, x = evtc.gemm("D = accum * 0 + 1 / alpha"), jnp.asarray(a)
    both = jax.jit(lambda: [signed(x, b, alpha=zero)[0, 0] for zero in (0.0, -0.0)])
    assert both() == [np.inf, -np.inf]


def test_subnormal_numbers_survive_xlas_threads():
    f, tiny = evtc.gemm("D = accum + C * 0.5", math="precise"), np.full((2, 2), 2.0**-140, "f4")
    result = jax.jit(lambda c: f(small(2, 0), small(0, 2), C=c))(tiny)
    np.testing.assert_array_equal(np.asarray(result), tiny / 2)


def test_transposes_are_read_in_place():
    f, x, weights = evtc.gemm("D = accum + C"), small(8, 6), small(2, 5, 8)

    def call(x, weights, c):
        return f(x.T, weights.mT, C=c.transpose(2, 0, 1))

    arguments = (x, weights, small(6, 5, 2))
    require_same(jax.jit(call)(*arguments), call(*arguments))
    assert count(r" (copy|transpose|fusion)\(", call, *arguments) == 0


def test_an_output_written_in_part_is_new_unless_it_is_donated():
    f, a, b = evtc.gemm("D = accum; Cache[slots] = accum"), small(3, 8), small(8, 5)
    slots, expected = np.array([4, -1, 1]), small(6, 5)
    cache = jnp.array(expected)
    f(a, b, slots=slots, Cache=expected)
    for append in (
        lambda cache: f(a, b, slots=slots, Cache=cache),
        jax.jit(lambda c: f(a, b, slots=slots, out={"Cache": c})),
    ):
        require_same(append(cache), (a @ b, expected))
        require_same(cache, small(6, 5))
    address = cache.unsafe_buffer_pointer()
    updated = jax.jit(lambda cache: f(a, b, slots=slots, Cache=cache)[1], donate_argnums=0)(cache)
    require_same(updated, expected)
    assert updated.unsafe_buffer_pointer() == address


def test_an_output_written_in_part_may_also_be_read():
    f, x, slots = evtc.gemm("Cache[slots] = accum + C"), small(4, 4), np.array([3, 2, 1, 0], "i4")
    call = jax.jit(lambda x: f(x, x, C=x, slots=slots, Cache=x), donate_argnums=0)
    require_same(call(jnp.array(x)), (x @ x + x)[::-1])


def convolved(x, w):
    return jax.lax.conv(x, w, (2, 2), "SAME")


GRADIENTS = {
    "bias and relu": (
        lambda x, w, bias, alpha: evtc.gemm("D = relu(a * accum + bias + h)")(x, w.T, bias=bias, a=alpha, h=0.5),
        lambda x, w, bias, alpha: jax.nn.relu(alpha * x @ w.T + bias + 0.5),
        (small(2, 6, 8), small(5, 8), small(5), 2.0),
    ),
    "an unused and an integer output": (
        lambda x, w: evtc.gemm("D = accum * accum; E = exp(accum); best = argmax(accum, dim=-1)")(x, w)[0],
        lambda x, w: (x @ w) ** 2,
        (small(8, dtype="bfloat16"), small(8, 5, dtype="bfloat16")),
    ),
    "gathered and ragged": (
        lambda x, w, bias: evtc.gemm("D = matmul(A[ids], B, offsets=ends) + bias[group_index()]")(
            x, w, ids=IDS, ends=np.array([1, 1, 4], "i4"), bias=bias
        ),
        lambda x, w, bias: jnp.einsum("mk,mkn->mn", x[IDS], w[np.array([0, 2, 2, 2])]) + bias[np.array([0, 2, 2, 2])],
        (small(6, 8), small(3, 8, 5), small(3, 5)),
    ),
    "packed": (
        lambda x, scale: evtc.gemm("D = A @ (unpack(B, u4, dim=0) * scale)")(x, CODES, scale=scale),
        lambda x, scale: x @ (np.tile([[1.0], [2.0]], (4, 5)) * scale),
        (small(3, 8), small(5)),
    ),
    "stored": (
        lambda x, w, cache: evtc.gemm("Cache[slots] = accum")(x, w, slots=IDS[1:], Cache=cache),
        lambda x, w, cache: cache.at[IDS[1:]].set(x @ w),
        (small(3, 8), small(8, 5), small(6, 5)),
    ),
    "convolution": (
        lambda x, w, bias: evtc.conv("D = accum * bias", **NCHW)(x, w, bias=bias),
        lambda x, w, bias: convolved(x, w) * bias[:, None, None],
        (small(2, 3, 7, 5), small(4, 3, 3, 3), small(4)),
    ),
}  # fmt: skip


def pulled_back(function):
    def run(*arguments):
        result, pull = jax.vjp(function, *arguments)
        return result, pull(jnp.asarray(small(*result.shape), result.dtype))

    return run


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradients_are_those_of_jax(case):
    ours, theirs, arguments = GRADIENTS[case]
    require_same(*jax.jit(lambda *given: (pulled_back(ours)(*given), pulled_back(theirs)(*given)))(*arguments))


LAYER = evtc.gemm("D = relu(accum + bias + 0.5) - 0.5")


def layer(x, w, bias):
    return LAYER(x, w, bias=bias)


def plain_layer(x, w, bias):
    return jax.nn.relu(x @ w + bias + 0.5) - 0.5


def test_a_gradient_needs_no_jit_and_takes_only_the_steps_that_it_needs():
    x, w, bias = small(6, 8), small(8, 5), small(5)
    of_weights = jax.grad(lambda w: layer(x, w, bias).sum())
    require_same(of_weights(w), x.T @ (x @ w + bias >= 0))
    assert count('custom_call_target="evtc"', of_weights, w) == 3
    assert count(r" (copy|transpose)\(", jax.grad(lambda x, w: layer(x, w, bias).sum(), (0, 1)), x, w) == 0


def test_gradients_through_scan_checkpoint_and_vmap():
    def train(one):
        def loss(weights, xs):
            step = jax.checkpoint(lambda x, pair: (one(x, *pair), None))
            return jax.vmap(lambda x: jax.lax.scan(step, x, weights)[0])(xs).sum()

        def both(weights, xs):
            return jax.grad(loss)(weights, xs), jax.vmap(jax.grad(loss), (None, 0))(weights, xs[:, None])

        return jax.jit(both)((small(2, 4, 4), small(2, 4)), small(3, 4))

    require_same(train(layer), train(plain_layer))


# Extents are equal where they can be, so that taking one axis for another would go unnoticed by shapes.
MAPPED = [
    ("D = softmax(accum + C, dim=1)", {"A": (3, 3), "C": (3, 3)}, True),
    ("D = softmax(accum + C, dim=-1)", {"A": (3, 3)}, True),
    ("D = sum(accum * C, dim=0)", {"B": (3, 3)}, True),
    ("gate, up = chunk(accum, 2); D = gate * up", {"A": (3,)}, True),
    ("D = sum(accum * bias, dim=-2)", {"A": (3, 3), "B": (3, 3), "bias": (3,)}, True),
    ("D = sum(accum, dim=1)", {"A": (3, 3), "B": (3, 3)}, False),
    ("D = sum(stack((accum, 2 * accum, accum), dim=-1), dim=2)", {"A": (3, 3), "B": (3, 3)}, False),
    ("D = accum * bias[:, None]", {"A": (3, 3), "B": (3, 3), "bias": (3,)}, False),
    ("D = accum * bias[..., None]", {"A": (3, 3), "B": (3, 3), "bias": (3,)}, False),
    ("D = accum * random(1) + sum(accum)", {"A": (3, 3)}, False),
    ("D = accum * alpha", {"alpha": ()}, False),
    ("Cache[slots] = accum", {"A": (3, 3), "Cache": (3, 3)}, False),
]


@pytest.mark.parametrize(("text", "mapped", "is_one_call"), MAPPED)
def test_vmap_keeps_examples_apart(text, mapped, is_one_call):
    f = evtc.gemm(text)
    shared = {"A": small(3, 3), "B": small(3, 4 if "chunk" in text else 3), "C": small(3, 3), "slots": IDS[1:]}
    shared = {name: array for name, array in shared.items() if name in f._program.arguments}
    generator = np.random.default_rng(0)
    arrays = {name: generator.integers(-2, 3, (*shape, 3)).astype("f4") for name, shape in mapped.items()}
    call = jax.jit(jax.vmap(lambda arrays: f(**shared | arrays), in_axes=-1)).trace(arrays)
    expected = [f(**shared | {name: array[..., i].copy() for name, array in arrays.items()}) for i in range(3)]
    np.testing.assert_allclose(call.lower().compile()(arrays), np.stack(expected), rtol=1e-5)
    assert ("scan" not in str(call.jaxpr)) == is_one_call


def test_methods_and_prepared_operations():
    f, a, b, bias = evtc.gemm("D = accum + bias"), small(6, 8), small(8, 5), small(5)
    prepared = f.prepare(B=jnp.asarray(b), bias=bias)
    results = jax.jit(lambda a: (prepared(a), f.reference(a, b, bias=bias), jax.grad(lambda a: prepared(a).sum())(a)))
    require_same(results(a), (a @ b + bias, a @ b + bias, np.ones((6, 5), "f4") @ b.T))
    shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (a, b)]
    assert f.source(*shapes, bias=bias) == f.source(a, b, bias=bias)


def test_an_export_holds_all_that_it_needs():
    arguments, allowed = (small(6, 8), small(8, 5), small(5)), (jax.export.DisabledSafetyCheck.custom_call("evtc"),)
    exported = jax.export.export(jax.jit(layer), platforms=("cpu", "cuda"), disabled_checks=allowed)(*arguments)
    require_same(exported.call(*arguments), layer(*arguments))


def test_64_bits():
    f, a, b = evtc.gemm("D = accum + C; big = ids * 4"), small(2, 2), small(2, 2)
    call = jax.jit(lambda a, c=1.0: f(a, b, C=c, ids=np.array([2**40])))
    with pytest.raises(evtc.Error, match="'ids' is int64, and holds a number that is too large for JAX's int32"):
        call(a)
    with jax.enable_x64():
        require_same(call(a, np.ones(2)), (a @ b + 1, np.array([2**42])))


def test_faults_are_named():
    f, a, b = evtc.gemm("D = accum * accum + C"), small(6, 8), small(8, 5)

    def total(a):
        return f(a, b, C=1).sum()

    for message, attempt in [
        ("(?s)do not broadcast.*accum . accum", lambda: jax.jit(f)(a, b, C=small(6, 4))),
        ("'C' is int4", lambda: jax.jit(f)(a, b, C=small(5, dtype="int4"))),
        ("'C' must be an array of JAX or NumPy", lambda: jax.jit(lambda a: f(a, b, C="1"))(a)),
        ("'C' is NumPy's", lambda: jax.jit(lambda a: evtc.gemm("C[ids] = accum")(a, b, ids=IDS, C=b))(a[:4])),
        ("the argument 'C' is missing", lambda: jax.jit(f)(a, b)),
        ("takes no 'out'", lambda: jax.jit(lambda a: f(a, b, C=1, out=small(6, 5)))(a)),
        ("'A' is being traced", lambda: jax.jit(lambda a: f.check(a, b, C=1))(a)),
        ("XLA chooses the GPU", lambda: jax.jit(lambda a: f(a, b, C=1, options={"device": "cuda:1"}))(a)),
        ("only in reverse mode", lambda: jax.jit(lambda a: jax.jvp(total, (a,), (a,)))(a)),
        ("only in reverse mode", lambda: jax.eval_shape(jax.jacfwd(total), a)),
        ("gradients of gradients", lambda: jax.eval_shape(jax.grad(lambda a: jax.grad(total)(a).sum()), a)),
        ("symbolic shape", lambda: jax.eval_shape(total, jax.export.symbolic_args_specs(a, "m, _"))),
    ]:
        with pytest.raises(evtc.Error, match=message):
            attempt()


def test_a_fault_at_run_time_keeps_its_cause():
    call = jax.jit(lambda a: evtc.gemm("D = accum", device="sim", mainloop="stencil")(a, a))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"INVALID_ARGUMENT: evtc: .*stencil"):
        call(small(8, 8, dtype="f2")).block_until_ready()


def test_work_is_queued_in_order_with_a_workspace(platform):
    if platform == "cpu":
        pytest.skip("only a GPU has streams and workspaces")
    f, a, b = evtc.gemm("D = accum + C", split_k=4, split_k_mode="parallel"), small(256, 4096), small(4096, 256)
    steps = jax.jit(lambda c: jax.lax.fori_loop(0, 50, lambda _, c: f(a, b, C=c + 1), c))
    require_same(steps(np.zeros((256, 256), "f4")), 50 * (a @ b + 1))


def test_several_devices_and_other_processes(platform, tmp_path):
    if platform == "cuda" and jax.device_count("cuda") < 4:
        pytest.skip("needs four GPUs")
    environment = os.environ | {"JAX_PLATFORMS": platform, "JAX_NUM_CPU_DEVICES": "4"}
    for role in ("first", "second"):
        subprocess.run([sys.executable, HERE / "jax_devices.py", role, tmp_path], env=environment, check=True)
