"""What ptxas made of the wgmma kernels.

wgmma writes its accumulators in the background. ptxas 13.0 can move a read of them above the wait when a loop stands
between the two, with no warning. The simulator runs the source, so only the machine code shows that.
"""

import importlib.metadata
import re
import shlex
import subprocess
from pathlib import Path

import pytest

WORKLOADS = Path(__file__).parents[2] / "bench" / "workloads"
ONE_OF_EACH_LOOP = [
    "plain-8192",
    "mlp-dgelu",
    "split-k",
    "conv-residual",
    "gathered-rows",
    "residual-layer-norm",
    "experts-swiglu",
    "experts-wgrad",
]


def early_uses(listing):
    """The instructions that touch a wgmma's accumulators on some path from it that has not waited for them all."""
    code, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(code)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(.*?)\s*;", line):
            code.append(instruction[1])
    pending = [
        (place + 1, range(int(wgmma[2]), int(wgmma[2]) + int(wgmma[1]) // 2))
        for place, text in enumerate(code)
        if (wgmma := re.search(r"GMMA\.64x(\d+)x\S+ R(\d+)", text))
    ]
    assert pending, "there is no wgmma"
    seen, uses = set(), set()
    while pending:
        place, accumulators = state = pending.pop()
        text = code[place]
        if state in seen or re.search(r"WARPGROUP\.DEPBAR.*0x0$", text):
            continue
        seen.add(state)
        if "GMMA" not in text and any(int(number) in accumulators for number in re.findall(r"\bR(\d+)", text)):
            uses.add(text)
        if branch := re.search(r"BRA.*\((\.L_x_\d+)\)", text):
            pending.append((labels[branch[1]], accumulators))
        if not re.match(r"BRA `|EXIT", text):
            pending.append((place + 1, accumulators))
    return uses


@pytest.fixture
def nvdisasm():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("nvidia-cuda-nvdisasm is not installed")
    return next(file.locate() for file in files if file.name == "nvdisasm")


def test_a_read_above_the_wait_is_found():
    listing = """
        /*0000*/ HGMMA.64x16x16.F32 R24, gdesc[UR4], R24, gsb0 ;
        /*0010*/ @P0 BRA `(.L_x_1) ;
        /*0020*/ WARPGROUP.DEPBAR.LE gsb0, 0x0 ;
        /*0030*/ FADD R0, R24, R1 ;
        /*0040*/ EXIT ;
.L_x_1:
        /*0050*/ FADD R0, R31, R32 ;
        /*0060*/ EXIT ;
"""
    assert early_uses(listing) == {"FADD R0, R31, R32"}


@pytest.mark.parametrize("name", ONE_OF_EACH_LOOP)
def test_accumulators_are_read_only_after_the_wait(evtc, nvdisasm, name):
    path = WORKLOADS / f"{name}.evt"
    options = shlex.split(re.search(r"^# options: (.*)", path.read_text(), re.MULTILINE)[1])
    evtc("emit", path, *options, "--arch", "sm_90a", "--format", "cubin", "-o", "kernel.cubin")
    listing = subprocess.run([nvdisasm, "-c", evtc.folder / "kernel.cubin"], capture_output=True, text=True, check=True)
    assert not early_uses(listing.stdout)
