"""Lists of shapes. A line is a name and the options of a problem, and the program is the product by itself."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from workload import Workload, parse_workload

FOLDER = Path(__file__).resolve().parent / "shapes"
PLAIN_PROGRAM = b"D = accum\n"
SILU_PROGRAM = b"D = silu(accum + bias)\n"
SWIGLU_PROGRAM = b"gate, up = chunk(accum, 2); D = silu(gate) * up\n"
ROW_PROGRAMS = {
    "layer-norm": b"weight: bf16[n]; D = layer_norm(accum, weight, bias)\n",
    "rms-norm": b"weight: bf16[n]; D = rms_norm(accum, weight)\n",
    "softmax": b"D = softmax(accum, dim=-1)\n",
}
ROUNDED_NORMS = {  # which round the product first, as PyTorch does
    f"rounded-{name}": b"x: bf16 = accum; " + program.replace(b"accum", b"x")
    for name, program in ROW_PROGRAMS.items()
    if name.endswith("norm")
}


def list_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.txt"))


def load_shapes(name_or_path: str, prefixes: Sequence[str] = ()) -> list[Workload]:
    """With `prefixes`, only the shapes whose names start with one of them."""
    path = FOLDER / f"{name_or_path}.txt" if name_or_path in list_names() else Path(name_or_path)
    if not path.is_file():
        raise ValueError(f"'{name_or_path}' is neither a file nor one of {', '.join(list_names())}")
    lines = [shlex.split(line, comments=True) for line in path.read_text("utf-8-sig").splitlines()]
    shapes = [parse_workload(name, PLAIN_PROGRAM, words) for name, *words in filter(None, lines)]
    for prefix in prefixes:
        if not any(shape.name.startswith(prefix) for shape in shapes):
            raise ValueError(f"no name in {name_or_path} starts with '{prefix}'")
    return [shape for shape in shapes if shape.name.startswith(tuple(prefixes) or "")]
