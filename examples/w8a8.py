"""A linear layer with int8 weights and activations. The epilogue scales by token and by channel, and adds the bias."""

import argparse

import torch

import evtc

int8_linear = evtc.gemm("""
    token_scale: f32[m, 1]
    channel_scale: f32[n]
    D: bf16 = accum * token_scale * channel_scale + bias
""")


def quantise_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = x.abs().amax(dim=1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    tokens, inputs, outputs = (40, 128, 96) if arguments.small else (4096, 4096, 8192)

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    layer = torch.nn.Linear(inputs, outputs, device=arguments.device)
    x = torch.randn(tokens, inputs, device=arguments.device)
    x8, token_scale = quantise_rows(x)
    w8, channel_scale = quantise_rows(layer.weight)

    y = int8_linear(x8, w8.T, token_scale=token_scale, channel_scale=channel_scale[:, 0], bias=layer.bias)

    expected = torch.nn.functional.linear(x8 * token_scale, w8 * channel_scale, layer.bias)
    torch.testing.assert_close(y.float(), expected, rtol=2**-8, atol=1e-4)
    print(f"{(y - layer(x)).norm() / layer(x).norm():.2%} from the unquantised layer: agrees with PyTorch")


if __name__ == "__main__":
    main()
