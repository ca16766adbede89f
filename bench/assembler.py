"""Spares torch.compile a second compilation of each kernel that it tunes.

PyTorch 2.11 has Triton use PyTorch's own ptxas in its pool of compiling processes, but Triton's in the process that
times the candidates. The assembler's version is part of the cache's key, so that process compiles them all again, one
by one. A peer should be measured at its best.
"""

import os
from pathlib import Path

import torch


def share_pytorchs_assembler() -> None:
    ptxas = Path(torch.__file__).absolute().parent / "bin" / "ptxas"
    if ptxas.is_file():  # only some builds have one
        os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))
