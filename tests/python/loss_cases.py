"""Problems for linear cross-entropy, and their answers in f64."""

import torch
from torch.nn import functional

import evtc.nn

TOKENS, SIZE, WORDS = 12, 16, 1411  # five blocks and an odd tail
LEARNED = ("input", "weight", "bias")


def problem(tokens=(TOKENS,), words=WORDS, size=SIZE, dtype=torch.float, place="cpu", biased=True):
    """The first targets lie on both sides of the blocks' edges, and the third is ignored."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape, scale=1.0):
        return (torch.randn(shape, generator=generator) * scale).to(place, dtype).requires_grad_()

    target = torch.randint(words, tokens, generator=generator)
    edges = torch.tensor([words - 1, 0, -100, 255, 256, 1279, 1280]).clamp(max=words - 1)[: target.numel()]
    target.view(-1)[: len(edges)] = edges
    tensors = {"input": draw(*tokens, size), "weight": draw(words, size, scale=2 / max(size, 1) ** 0.5)}
    return tensors | {"target": target.to(place)} | ({"bias": draw(words)} if biased else {})


def room_for(tensors, words):
    """The `memory` that holds so many words' logits."""
    return tensors["target"].numel() * words * tensors["input"].element_size()


def by_pytorch(input, weight, target, bias=None, softcap=None, **settings):
    logits = functional.linear(input, weight, bias)
    logits = logits if softcap is None else softcap * (logits / softcap).tanh()
    loss = functional.cross_entropy(logits.reshape(-1, len(weight)), target.flatten().long(), **settings)
    return loss.view(target.shape) if loss.dim() else loss


def seed_for(loss):
    """Of both signs and several sizes."""
    return (torch.arange(1, loss.numel() + 1, device=loss.device).cos() * 3).view(loss.shape).to(loss.dtype)


def results(function, tensors, seed=seed_for, **settings):
    loss = function(**tensors, **settings)
    names = [name for name in LEARNED if name in tensors and tensors[name].requires_grad]
    gradients = torch.autograd.grad(loss, [tensors[name] for name in names], seed(loss)) if names else ()
    return {"loss": loss.detach(), **dict(zip(names, gradients, strict=True))}


def exact(tensors, **settings):
    wide = {
        name: tensor.detach().double().requires_grad_(tensor.requires_grad) if name in LEARNED else tensor
        for name, tensor in tensors.items()
    }
    return results(by_pytorch, wide, **{name: settings[name] for name in settings.keys() - {"memory", "options"}})


def assert_agree(found, expected, dtype):
    """Losses have f32's accuracy in every type. A gradient's terms are rounded four times: as E, as G, with the seed,
    and as a sum; in f32, the logits' own error counts for more. Both are measured against the largest element."""
    assert found.keys() == expected.keys()
    for name, right in expected.items():
        error = 2.0**-18 if name == "loss" or dtype == torch.float else 4 * torch.finfo(dtype).eps / 2
        largest = right.nan_to_num(0, 0, 0).abs().max().item() if right.numel() else 0
        torch.testing.assert_close(
            found[name].double(), right, rtol=0, atol=error * largest, equal_nan=True, msg=f"{name}: {{}}".format
        )


def assert_right(tensors, function=evtc.nn.linear_cross_entropy, **settings):
    found = results(function, tensors, **settings)
    assert found["loss"].dtype == torch.float
    assert_agree(found, exact(tensors, **settings), tensors["input"].dtype)
    return found
