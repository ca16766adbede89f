"""Activations and gradients follow PyTorch, and the checker accepts PyTorch's results."""

import numpy as np
import pytest
from harness import difference, normal, rarely_sim, zero_operands

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
functional = torch.nn.functional

SAME_NAME = ["relu", "leaky_relu", "elu", "gelu", "silu", "hardswish", "hardsigmoid", "softplus", "mish"]
ACTIVATIONS = {name: getattr(functional, name) for name in SAME_NAME}
ACTIVATIONS |= {"gelu_tanh": lambda x: functional.gelu(x, approximate="tanh")}
ACTIVATIONS |= {"sigmoid": torch.sigmoid, "tanh": torch.tanh}


@rarely_sim
def test_activations_and_gradients(on_device):
    x = np.linspace(-24, 24, 64 * 64, dtype=np.float32).reshape(64, 64)
    x[0, :8] = np.nan, 0, -0.0, 3, -3, 20, -1e4, 1e4
    dy = np.clip(normal(x.shape), -1, 1)
    wide = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = {f"{name}(x)": function(wide) for name, function in ACTIVATIONS.items()}
    for name in ("relu", "gelu", "gelu_tanh", "silu"):
        (expected[f"d{name}(dy, x)"],) = torch.autograd.grad(ACTIVATIONS[name](wide), wide, torch.tensor(dy).double())

    names = [f"out{number}" for number in range(len(expected))]
    program = "x = C - accum\n" + "\n".join(f"{name} = {call}" for name, call in zip(names, expected, strict=True))
    results = on_device.run(program, {**zero_operands(64, 64), "C": x, "dy": dy}, " ".join(names))
    faults = {
        call: difference(result, value.detach().numpy(), rtol=2**-19, atol=5e-7)
        for (call, value), result in zip(expected.items(), results, strict=True)
    }
    assert not any(faults.values()), faults


EPILOGUES = {
    "D = relu(accum + 1.5) + C": lambda accum, c: torch.relu(accum + 1.5) + c,
    **{f"D = {name}(accum + C)": lambda accum, c, name=name: ACTIVATIONS[name](accum + c) for name in ACTIVATIONS},
    "D = softmax(accum + C, dim=-1)": lambda accum, c: torch.softmax(accum + c, dim=-1),
    "D = accum * rsqrt(mean(C * C, dim=-1, keepdim=True))": lambda accum, c: accum * (c * c).mean(-1, True).rsqrt(),
    "D = accum - logsumexp(accum + C, dim=0)": lambda accum, c: accum - torch.logsumexp(accum + c, dim=0),
}


@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16), ("f32", torch.float32)])
def test_against_accepts_results_accumulated_in_f32(evtc, name, dtype, place):
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU for PyTorch")
    arrays = {"A": normal((96, 1000)) / 32, "B": normal((1000, 120)), "C": normal((96, 120))}
    a, b, c = (torch.tensor(array).to(place, dtype).float() for array in arrays.values())
    words = evtc.bind({key: tensor.cpu().numpy() for key, tensor in zip(arrays, (a, b, c), strict=True)})
    words += ["--dtype", name, "--type", f"C={name}"]
    for program, epilogue in EPILOGUES.items():
        result = epilogue(a @ b, c).to(dtype).float().cpu().numpy()
        evtc("check", "-e", program, *words, *evtc.bind({"D": result}, "--against"))
