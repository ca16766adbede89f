"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from pages import ROOT, examples, run_page

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = ("recipes",)
NOT_RUN = ("torch-compile",)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    assert {ROOT / path for path, _ in links(PAGES[0])} >= set(PAGES[1:])


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(examples(page)) and page.stem not in RUN_ELSEWHERE + NOT_RUN],
    ids=lambda page: page.stem,
)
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
        "```sh\npip install nothing\n```\n",
        "```python skecth\n```\n",
    ],
)
def test_a_wrong_example_fails(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.md").write_text(example)
    with pytest.raises(AssertionError, match=r"page\.md:2"):
        run_page(tmp_path / "page.md")
