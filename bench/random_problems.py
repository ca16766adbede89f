"""Seeded problems of every kind and shape, which nobody has tuned for."""

import math
import random
from collections.abc import Iterator
from itertools import islice

from problems import extents_text
from shapes import PLAIN_PROGRAM
from workload import Workload, parse_workload

FEWEST_MULTIPLICATIONS, MOST_MULTIPLICATIONS = 3e6, 3e11
MOST_ELEMENTS = 1 << 27  # of a tensor, so that the check's f64 copies fit


def log_uniform(dice: random.Random, least: int, most: int) -> int:
    return round(math.exp(dice.uniform(math.log(least), math.log(most))))


def size(dice: random.Random, least: int, most: int) -> int:
    """A fifth are odd. The others are multiples of 8, but for the smallest."""
    extent = log_uniform(dice, least, most)
    return extent | 1 if dice.random() < 0.2 else extent if extent < 8 else extent // 8 * 8


def gemm_words(dice: random.Random) -> list[str]:
    batch = [log_uniform(dice, 2, 4096)] if dice.random() < 1 / 3 else []
    sizes = (*batch, size(dice, 1, 65536), size(dice, 8, 32768), size(dice, 8, 32768))
    layouts = [f"--layout-{name}={dice.choice(('row', 'col'))}" for name in "ab"]
    return [f"--gemm={extents_text(sizes)}", *layouts, *["--shared-b"] * (bool(batch) and dice.random() < 0.5)]


def convolution_words(dice: random.Random) -> list[str]:
    channels, filters, groups = size(dice, 3, 512), size(dice, 3, 512), 1
    grouping = dice.random()
    if grouping < 0.15:
        groups = filters = channels
    elif grouping < 0.3:
        groups = dice.choice((2, 4, 8, 16, 32))
        channels, filters = (max(count // groups, 1) * groups for count in (channels, filters))
    taps, side = dice.choice((1, 1, 3, 3, 3, 5, 7)), log_uniform(dice, 7, 224)
    return [
        f"--conv={dice.choice(('fprop', 'dgrad', 'wgrad'))}",
        f"--input={log_uniform(dice, 1, 128)}x{side}x{side}x{channels}",
        f"--filter={filters}x{taps}x{taps}x{channels // groups}",
        f"--pad={taps // 2}",
        f"--stride={dice.choice((1, 1, 2))}",
        f"--groups={groups}",
    ]


def is_in_range(workload: Workload) -> bool:
    problem = workload.problem
    shapes = [problem.accum_shape, *(operand.shape for operand in problem.operands(workload.dtype))]
    fits = max(map(math.prod, shapes)) <= MOST_ELEMENTS
    return fits and FEWEST_MULTIPLICATIONS <= problem.flops / 2 <= MOST_MULTIPLICATIONS


def problems_without_end(seed: int) -> Iterator[Workload]:
    dice = random.Random(seed)
    for number in range(1 << 30):
        words = convolution_words if number % 3 == 2 else gemm_words
        dtype = f"--dtype={dice.choice(('f16', 'bf16', 'f32'))}"
        while not is_in_range(workload := parse_workload(f"{seed}.{number}", PLAIN_PROGRAM, [*words(dice), dtype])):
            pass
        yield workload


def random_problems(seed: int, count: int) -> list[Workload]:
    """Two thirds are GEMMs. A longer list starts with the shorter one."""
    return list(islice(problems_without_end(seed), count))
