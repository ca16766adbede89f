"""For test_xla_handlers.py: evtc's handler for GPUs on the mock driver, through xla_as_gpu.c."""

import ctypes
import sys

import jax
import numpy as np
import pytest

import evtc.jax_op
from evtc import _core
from evtc._jax import lowering

shim = ctypes.CDLL(sys.argv[1])
address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
ctypes.c_void_p.in_dll(shim, "gpu_handler").value = address_in(_core.xla_handlers()["CUDA"], None)
lowering.TARGET = "as_gpu"
jax.ffi.register_ffi_target(lowering.TARGET, jax.ffi.pycapsule(shim.as_gpu))
events, memory_bytes = (ctypes.c_char * 64).in_dll(shim, "events"), ctypes.c_size_t.in_dll(shim, "memory_bytes")

f = evtc.gemm("D = alpha * accum + beta", split_k=2, split_k_mode="parallel")
a, b = (np.random.default_rng(0).integers(-2, 3, shape).astype("f2") for shape in [(64, 512), (512, 64)])
call = jax.jit(
    lambda a, b, alpha, device=None: f(a, b, alpha=alpha, beta=1, options={"device": device}), static_argnums=3
)

with pytest.raises(jax.errors.JaxRuntimeError, match="XLA has no room"):
    call(a, b, 2.0).block_until_ready()
assert events.value == b""

memory_bytes.value = 1 << 20
for _ in range(2):
    call(a, b, 2.0).block_until_ready()
    _core.forget_xla_calls()
assert events.value == b"(KK)(KK)", events.value

np.testing.assert_array_equal(call(a, b, 2.0, "cpu"), 2 * a @ b + 1, strict=True)
assert events.value == b"(KK)(KK)", events.value
