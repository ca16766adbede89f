"""A ResNet block for inference, as two convolutions with batch norm, the shortcut and ReLU in their epilogues."""

import argparse

import torch
from torch import nn

import evtc

first = evtc.conv("D = relu(accum * scale + shift)", padding=1, channels="first")
second = evtc.conv("D = relu(accum * scale + shift + shortcut)", padding=1, channels="first")


def folded(norm: nn.BatchNorm2d) -> dict[str, torch.Tensor]:
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return {"scale": scale, "shift": norm.bias - norm.running_mean * scale}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    images, channels, side = (2, 16, 9) if arguments.small else (128, 128, 28)

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # so that the reference is true f32
    torch.manual_seed(0)
    conv1, conv2 = (nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
    norm1, norm2 = (nn.BatchNorm2d(channels) for _ in range(2))
    branch = nn.Sequential(conv1, norm1, nn.ReLU(), conv2, norm2).to(arguments.device)
    x = torch.randn(images, channels, side, side, device=arguments.device)
    branch(x)  # gives the norms some statistics
    expected = torch.relu(branch.eval()(x) + x)

    # Any memory format works, but channels-last needs no rearranging.
    x, w1, w2 = (t.to(torch.half, memory_format=torch.channels_last) for t in (x, conv1.weight, conv2.weight))
    y = second(first(x, w1, **folded(norm1)), w2, shortcut=x, **folded(norm2))

    torch.testing.assert_close(y.float(), expected, rtol=2**-9, atol=2**-8)
    print(f"output {tuple(y.shape)}: agrees with PyTorch")


if __name__ == "__main__":
    main()
