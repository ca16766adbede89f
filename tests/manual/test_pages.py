"""The manual's examples run, and its links lead somewhere."""

import pytest
from pages import ROOT, examples, run_page

PAGES = [ROOT / "docs/tutorial.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    if any("torch" in example.text for example in examples(page)):
        pytest.importorskip("torch", reason="PyTorch is not installed")
    monkeypatch.chdir(tmp_path)
    run_page(page, left_out=["slow"])


@pytest.mark.parametrize(
    "example",
    [
        "```sh\nfalse\ntrue\n```\n",
        "```sh\necho 2\n```\n```text\n3\n```\n",
        "```python\nprint(1, 2)\n```\n\n```text\n... 1\n```\n",
        "```python program\nD = rleu(accum)\n```\n",
        "```python skecth\n```\n",
    ],
)
def test_a_wrong_example_fails(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.md").write_text(example)
    with pytest.raises(AssertionError, match=r"page\.md:2"):
        run_page(tmp_path / "page.md")
