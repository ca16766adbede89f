import os

import pytest

torch = pytest.importorskip("torch", reason="the assembler is PyTorch's")

from assembler import share_pytorchs_assembler  # noqa: E402


@pytest.mark.parametrize(
    ("is_shipped", "chosen", "expected"),
    [(True, None, "{torch}/bin/ptxas"), (True, "mine", "mine"), (False, None, "unset")],
)
def test_pytorchs_assembler_is_used_unless_one_was_chosen(monkeypatch, tmp_path, is_shipped, chosen, expected):
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "__init__.py"))
    monkeypatch.setattr(os, "environ", {"TRITON_PTXAS_PATH": chosen} if chosen else {})
    if is_shipped:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / "ptxas").touch()
    share_pytorchs_assembler()
    assert os.environ.get("TRITON_PTXAS_PATH", "unset") == expected.format(torch=tmp_path)
