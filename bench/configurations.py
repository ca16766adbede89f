"""Every configuration that `evtc explain --configs` lists for a workload, as variants."""

import math
from typing import Any

from plans import ask_command
from problems import Problem
from workload import Workload

import evtc

FEWEST_STEPS_IN_A_SLICE = 2


def variant_of(options: str) -> str:
    """From `--tile 128x128x64 --cluster 1` to `tile=128x128x64,cluster=1`."""
    words = options.split()
    return ",".join(f"{name[2:]}={value}" for name, value in zip(words[::2], words[1::2], strict=True))


def listed_configurations(workload: Workload, arch: int) -> list[dict[str, Any]]:
    problem = [word for word in workload.words if word != "--shared-b"]  # the command learns that only from a file
    words = [f"--arch=sm_{arch}{'a' * (arch == 90)}", *problem, "--configs"]
    try:
        return list(ask_command("explain", workload.text.decode("utf-8-sig"), words)["configs"])
    except evtc.Error as error:
        raise ValueError(f"cannot list the configurations of {workload.name}: {error}") from None


def split_counts(problem: Problem, tile: list[int], processors: int) -> list[int]:
    """No split, the split that fills the GPU, and half of that."""
    batches, m, n = problem.matrix_sizes
    tiles = batches * math.ceil(m / tile[0]) * math.ceil(n / tile[1])
    filling = min(processors // tiles, problem.terms // tile[2] // FEWEST_STEPS_IN_A_SLICE)
    return sorted({1, max(filling // 2, 1), max(filling, 1)})


def configuration_variants(workload: Workload, arch: int, processors: int) -> list[str]:
    variants = []
    for config in listed_configurations(workload, arch):
        # The listing's stages leave room for any epilogue. Left open, they are as many as fit beside this one.
        kept = [each for each in variant_of(config["options"]).split(",") if not each.startswith(("stages", "split-k"))]
        counts = split_counts(workload.problem, config["tile"], processors)
        variants += [",".join([*kept, f"split-k={count}"]) for count in counts]
    return list(dict.fromkeys(variants))
