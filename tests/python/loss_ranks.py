"""One of two ranks on the CPU, for test_linear_cross_entropy.py."""

import os
import sys

import torch
import torch.distributed as dist
from loss_cases import WORDS, assert_agree, exact, problem, results, room_for

from evtc.nn import linear_cross_entropy

rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
compiled = torch.compile(linear_cross_entropy, backend="aot_eager", fullgraph=True)

# The second rank's first word, the words whose logits fit, and so on.
CASES = [
    (256, 2048, torch.float, linear_cross_entropy, {}),
    (1279, 256, torch.half, linear_cross_entropy, {"reduction": "none", "label_smoothing": 0.2}),
    (700, 0, torch.bfloat16, linear_cross_entropy, {"reduction": "sum", "softcap": 3.0}),
    (WORDS, 256, torch.float, linear_cross_entropy, {"label_smoothing": 0.2}),
    (600, 512, torch.float, compiled, {"label_smoothing": 0.2}),
]
for edge, room, dtype, function, settings in CASES:
    whole, words = problem(dtype=dtype), slice(edge, None) if rank else slice(edge)
    own = whole | {name: whole[name].detach()[words].requires_grad_() for name in ("weight", "bias")}
    found = results(function, own, **settings, memory=room_for(own, room), group=dist.group.WORLD)
    expected = exact(whole, **settings)
    assert_agree(found, expected | {name: expected[name][words] for name in ("weight", "bias")}, dtype)

own["target"][0] = WORDS
losses = linear_cross_entropy(**own, reduction="none", group=dist.group.WORLD)
assert losses.isnan().nonzero().tolist() == [[0]]
dist.barrier()
os._exit(0)  # as in two_ranks.py
