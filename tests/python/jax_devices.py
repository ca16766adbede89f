"""For test_jax.py, in processes with four devices. The second runs what the first compiled."""

import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType

import evtc.jax_op

role, folder = sys.argv[1], Path(sys.argv[2])
x, w, bias = (np.random.default_rng(0).integers(-2, 3, shape).astype("f4") for shape in [(8, 6), (6, 4), (4,)])
f = evtc.gemm("D = square(accum + bias)")
d = x @ w + bias
expected = (np.sum(d * d), (2 * d @ w.T, 2 * x.T @ d, 2 * d.sum(0)))


def layer(x, w, bias):
    return f(x, w, bias=bias)


def require_right(function, *arguments):
    """Returns the compiled text."""
    step = jax.jit(jax.value_and_grad(lambda *given: function(*given).sum(), (0, 1, 2))).lower(*arguments).compile()
    jax.tree.map(np.testing.assert_array_equal, step(*arguments), expected)
    return step.as_text()


def placed(mesh, *specs):
    return [
        jax.device_put(array, jax.NamedSharding(mesh, spec)) for array, spec in zip((x, w, bias), specs, strict=True)
    ]


def use_devices():
    warnings.filterwarnings("error", "evtc")
    last = jax.jit(layer)(jax.device_put(x, jax.devices()[3]), w, bias)
    assert last.device == jax.devices()[3] and np.array_equal(last, d * d)

    specs, both = (jax.P("rows"), jax.P(None, "columns"), jax.P("columns")), jax.P("rows", "columns")
    automatic, explicit = (
        jax.make_mesh((2, 2), tuple(both), (kind, kind)) for kind in (AxisType.Auto, AxisType.Explicit)
    )
    with pytest.warns(UserWarning, match="automatic axes"):
        require_right(layer, *placed(automatic, *specs))
    by_hand = jax.shard_map(layer, mesh=automatic, in_specs=specs, out_specs=both)
    assert "all-gather" not in require_right(by_hand, *placed(automatic, *specs))

    eager = layer(*placed(explicit, *specs))
    assert eager.sharding.spec == both and np.array_equal(eager, d * d)
    with jax.set_mesh(explicit):
        assert "all-gather" not in require_right(layer, *placed(explicit, *specs))
        with pytest.warns(UserWarning, match="vmap maps a sharded axis"):
            require_right(jax.vmap(layer, (0, None, None)), *placed(explicit, *specs))
        with pytest.warns(UserWarning, match="'A' is sharded along dimension 0"):
            sums = jax.jit(evtc.gemm("D = sum(accum + bias, dim=0)"))(*placed(explicit, *specs)[:2], bias=bias)
        assert sums.sharding.spec == jax.P("columns") and np.array_equal(sums, d.sum(0))


def use_cache(factors):
    """Returns how many of the functions were found there."""
    jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    for factor in factors:
        result = jax.jit(lambda x, w, factor=factor: evtc.gemm(f"D = {factor} * accum")(x, w))(x, w)
        np.testing.assert_array_equal(result, factor * x @ w)
    return events.count("/jax/compilation_cache/cache_hits")


if role == "first":
    assert use_cache([2, 3]) == 0
    jax.config.update("jax_enable_compilation_cache", False)
    use_devices()
else:
    assert use_cache([4, 3, 2]) == 2
