"""Runs the examples of pages of the manual, in a scratch folder, with the evtc that this Python imports.

python tests/manual/pages.py docs/tutorial.md
python tests/manual/pages.py docs/tutorial.md --until torch     # where PyTorch is not installed

A page's blocks of `sh` and `python` run in order, and the latter share their names. A block of `text` that follows one
is what it must print, with `...` for anything. Without a GPU, "cuda" is read as "cpu". A word after the language says
otherwise:

program   it is in evtc's language, and must compile; any further words are the options for that
gpu       it runs only on a GPU
slow      pytest leaves it out
sketch    it never runs: it installs something, or needs files of the reader's own
"""

import argparse
import contextlib
import ctypes
import functools
import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import evtc

ROOT = Path(__file__).resolve().parents[2]
COMMAND = Path(evtc.__file__).with_name("evtc")
MARKS = ("", "program", "gpu", "slow", "sketch")
FENCED = re.compile(r"^```(sh|python)\b(.*)\n((?s:.*?))^```\n(?:\n?```text\n((?s:.*?))^```\n)?", re.M)


@dataclass
class Example:
    page: Path
    line: int
    language: str
    mark: str
    options: list[str]
    text: str
    output: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def examples(page):
    text = page.read_text("utf-8")
    for found in FENCED.finditer(text):
        mark, *options = shlex.split(found[2]) or [""]
        example = Example(page, text.count("\n", 0, found.start(3)) + 1, found[1], mark, options, found[3], found[4])
        assert mark in MARKS, f"{example}: unknown word {mark!r}"
        assert mark == "sketch" or "pip install" not in example.text, f"{example}: it installs, so mark it as a sketch"
        yield example


@functools.cache
def has_gpu():
    """Asks the driver itself, so that a broken evtc cannot have examples left out."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def matches(shown, printed):
    pattern = ".*?".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


def run_process(example, words):
    path = os.pathsep.join([str(Path(sys.executable).parent), str(COMMAND.parent), os.environ["PATH"]])
    done = subprocess.run(words, env={**os.environ, "PATH": path}, input="", capture_output=True, text=True)
    assert done.returncode == 0, f"{example}: exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_python(example, names):
    """From a file, since a decorated function needs its source. Its lines have the page's numbers."""
    text = example.text if has_gpu() else example.text.replace('"cuda"', '"cpu"')
    path = Path(f"{example.page.stem}_{example.line}.py").resolve()
    path.write_text("\n" * (example.line - 1) + text, "utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(path.read_bytes(), path, "exec"), names)
    return printed.getvalue()


def run_example(example, names):
    if example.mark == "program":
        return run_process(example, [COMMAND, "emit", "-e", example.text, *example.options])
    if example.language == "sh":
        return run_process(example, ["bash", "-e", "-o", "pipefail", "-c", example.text])
    return run_python(example, names)


def run_page(page, left_out=(), until=None, log=lambda line: None):
    """In the working folder. Returns the names that the page's Python defined."""
    for folder in ("bench", "examples", "tests"):  # which some examples name files in
        Path(folder).symlink_to(ROOT / folder)
    names = {"__name__": page.stem}
    for example in examples(page):
        if until and re.search(rf"^import .*\b{until}\b", example.text, re.M):
            log(f"{example}: stopped, since it imports {until}")
            break
        if example.mark in ("sketch", *left_out) or (example.mark == "gpu" and not has_gpu()):
            log(f"{example}: left out ({example.mark})")
            continue
        printed = run_example(example, names)
        assert example.output is None or matches(example.output, printed), f"{example} printed:\n{printed}"
        log(f"{example}: ok")
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--until", metavar="MODULE", help="stop at the first example that imports this")
    arguments = parser.parse_args()
    for page in arguments.pages:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            run_page(page, until=arguments.until, log=print)


if __name__ == "__main__":
    main()
