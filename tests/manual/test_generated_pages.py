"""The pages that scripts/write_references.py makes are current, and say what the package and the compiler do."""

import importlib
import re
import runpy

import pytest
from pages import ROOT

import evtc
from evtc._names import OPERATIONS

WRITER = runpy.run_path(str(ROOT / "scripts/write_references.py"))
SIGNATURES = {row[0]: row[1] for rows in ("primitives", "builtins", "prelude") for row in WRITER[rows]()}


@pytest.mark.parametrize("page", WRITER["PAGES"], ids=lambda page: page.stem)
def test_the_page_is_current(page):
    assert page.read_text("utf-8") == WRITER["PAGES"][page](), "run scripts/write_references.py"


def test_every_operation_is_listed_with_the_parameters_that_it_takes():
    assert SIGNATURES.keys() == OPERATIONS
    for name, parameters in SIGNATURES.items():
        keywords = [each.partition("=")[0] for each in parameters.split(", ") if each not in ("", "*")]
        arguments = ", ".join(f"{each}={'i8' if each == 'dtype' else 'C'}" for each in keywords)
        product = "" if name == "matmul" else "accum + "
        evtc.gemm(f"D = {product}{name}({arguments})")
        with pytest.raises(evtc.Error, match=r"takes|reduces one tensor"):
            evtc.gemm(f"D = {product}{name}({', '.join(['C'] * (len(keywords) + 1))})")


def test_the_python_reference_has_every_public_name():
    pytest.importorskip("torch", reason="PyTorch is not installed")
    page = (ROOT / "docs/python-reference.md").read_text("utf-8")
    modules = re.findall(r"^## (.+)", page, re.M)
    assert {"evtc", "evtc.nn", "evtc.backend"} <= set(modules)
    public = {f"{module}.{name}" for module in modules for name in importlib.import_module(module).__all__}
    assert set(re.findall(r"^### (.+)", page, re.M)) == public
    assert all(f"- `{name}(" in page for name in vars(evtc.Operation) if not name.startswith("_"))
