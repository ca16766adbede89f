"""Each token's loss, straight from the vocabulary projection. The logits never reach memory."""

import argparse

import torch

import evtc


@evtc.gemm
def cross_entropy(accum: evtc.Value, target: evtc.Value) -> evtc.Value:
    is_target = evtc.index(-1) == target[:, None]
    return evtc.logsumexp(accum, dim=-1) - evtc.sum(evtc.where(is_target, accum, 0.0), dim=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    tokens, width, vocabulary = (40, 64, 1000) if arguments.small else (4096, 4096, 32000)

    torch.manual_seed(0)
    hidden = torch.randn(tokens, width, device=arguments.device).bfloat16()
    head = (torch.randn(vocabulary, width, device=arguments.device) / width**0.5).bfloat16()
    target = torch.randint(vocabulary, (tokens,), device=arguments.device)

    loss = cross_entropy(hidden, head.T, target=target)

    expected = torch.nn.functional.cross_entropy(hidden.float() @ head.float().T, target, reduction="none")
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-4)
    print(f"mean loss {loss.mean():.4f}: agrees with PyTorch")


if __name__ == "__main__":
    main()
