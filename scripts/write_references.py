#!/usr/bin/env python3
"""Writes docs/operations.md and docs/python-reference.md from the source. Needs no build."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "python/evtc"
NOTICE = "<!-- Written by scripts/write_references.py. Edit the source, and run that. -->"
MADE_BY_EVTC = ("Operation", "Prepared")  # whose constructors are not for users
FIRST = ("gemm", "Operation", "Prepared")  # of the functions, or of the classes

RESULTS = {
    "RULE_PROMOTED": "f32, or an integer from integers",
    "RULE_SELECT": "as `a` and `b` together",
    "RULE_FLOAT": "f32",
    "RULE_TEST": "bool",
    "RULE_BITWISE": "an integer, or bool from bools",
    "RULE_INTEGER": "an integer",
    "RULE_CAST": "`dtype`",
    "RULE_FIELD": "`dtype`",
}
OWN_PARAMETERS = {"RULE_SELECT": "c, a, b", "RULE_CAST": "x, dtype", "RULE_FIELD": "x, dtype, dim=-1"}

Row = tuple[str, ...]  # a name, its parameters, and the further cells


def source(path: str) -> str:
    return (ROOT / path).read_text("utf-8")


def primitives() -> Iterator[Row]:
    rows = re.findall(r'^OP\(\w+, (\w+), (\d), (\w+), \w+, \d+,\s+"(.+)"\)$', source("src/ir/ops.def"), re.M)
    for name, arity, rule, meaning in rows:
        yield name, OWN_PARAMETERS.get(rule, ", ".join("xyz"[: int(arity)])), meaning, RESULTS[rule]


def builtins() -> Iterator[Row]:
    """From the comments of the form `// name(parameters): meaning`, which may go on in further lines."""
    text = source("src/frontend/builtins.c") + source("src/frontend/inline_calls.c")
    for name, parameters, meaning in re.findall(r"^ *// (\w+)\((.*?)\): ((?s:.*?))\n(?! *//)", text, re.M):
        yield name, parameters, re.sub(r"\n *// ", " ", meaning)


def prelude() -> Iterator[Row]:
    for function in ast.parse(source("src/frontend/prelude.evt")).body:
        assert isinstance(function, ast.FunctionDef)
        if function.name.startswith("_"):
            continue
        parameters, meaning = ast.unparse(function.args), ast.get_docstring(function)
        if meaning is None:
            definition = ast.unparse(function.body).removeprefix("return ")
            if re.search(r"\n|\b_", definition):
                raise ValueError(f"{function.name} needs a docstring, since its definition is not for users to read")
            meaning = f"`{definition}`"
        yield function.name, parameters, meaning


def table(heading: str, rows: Iterable[Row]) -> str:
    """Operations that differ only in name share a line."""
    alike: dict[Row, list[str]] = {}
    for name, *rest in rows:
        alike.setdefault(tuple(rest), []).append(name)
    lines = [f"| {heading} |", "|---" * (heading.count("|") + 1) + "|"]
    for (parameters, *cells), names in alike.items():
        call = f"`{names[0]}({parameters})`" if len(names) == 1 else f"`{' '.join(names)}`, each of `({parameters})`"
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in (call, *cells)) + " |")
    return "\n".join(lines)


def operations_page() -> str:
    return f"""# Operations

{NOTICE}

Every function of [the language](language.md). [Accuracy](accuracy.md) gives their errors, and
[Gradients](gradients.md#rules) their derivatives at ties.

## Element-wise primitives

Operands broadcast as in NumPy, and each operator also has NumPy's name.

{table("operation | meaning | result", primitives())}

## Activations and norms

These are [written in the language](../src/frontend/prelude.evt), and agree with PyTorch at infinities and NaN too.

{table("operation | meaning", prelude())}

## Reductions, shapes and indices

A reduction's `dim` is an integer, a tuple or a list; without it, all dimensions are reduced. Extents, `dim`, `count`,
`times` and the bounds of slices must be known before the launch, so they are made of integers and `size`, not inputs.

{table("operation | meaning", builtins())}
"""


def module_path(folder: Path, name: str) -> Path:
    return folder / name / "__init__.py" if (folder / name).is_dir() else folder / f"{name}.py"


def definition(path: Path, name: str) -> tuple[Path, ast.stmt, str | None]:
    """Follows relative imports. Also gives the docstring, which for a variable follows it."""
    body = ast.parse(path.read_bytes()).body
    for place, node in reversed(list(enumerate(body))):  # overloads come before their function
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return path, node, ast.get_docstring(node)
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == name:
            return path, node, ast.get_docstring(ast.Module(body[place + 1 :], []))
        if isinstance(node, ast.ImportFrom) and node.level and name in (each.name for each in node.names):
            return definition(module_path(path.parents[node.level - 1], (node.module or "").replace(".", "/")), name)
    raise ValueError(f"{path} does not define {name}")


def parameters_of(function: ast.FunctionDef) -> str:
    for each in ast.walk(function.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    return re.sub(r"^self(, /)?(, |$)", "", ast.unparse(function.args)).replace("'", '"')


def members(path: Path, node: ast.ClassDef) -> Iterator[str]:
    """A line for the fields, and one for each method."""
    lines, fields = path.read_text("utf-8").splitlines(), []
    for each in node.body:
        if isinstance(each, ast.AnnAssign) and not (name := ast.unparse(each.target)).startswith("_"):
            comment = lines[each.lineno - 1].partition("  # ")[2]
            fields.append(f"`{name}` ({comment})" if comment else f"`{name}`")
    if fields:
        yield f"- Fields: {', '.join(fields)}."
    for each in node.body:
        if isinstance(each, ast.FunctionDef) and re.match("[a-z]|__call__", each.name) and ast.get_docstring(each):
            parameters = parameters_of(each)
            if each.name != "__call__" and parameters.startswith(("A=None", "*operands")):
                parameters = "..."  # those of a call
            yield f"- `{each.name}({parameters})`: {' '.join(str(ast.get_docstring(each)).split())}"


def entry(module: str, path: Path, name: str) -> str:
    path, node, text = definition(path, name)
    if not text:
        raise ValueError(f"{module}.{name} needs a docstring")
    body = node.body if isinstance(node, ast.ClassDef) else []
    functions = [node, *(each for each in body if getattr(each, "name", "") == "__init__" and name not in MADE_BY_EVTC)]
    calls = [f"`{name}({parameters_of(each)})`" for each in functions if isinstance(each, ast.FunctionDef)]
    listed = "\n".join(members(path, node)) if isinstance(node, ast.ClassDef) else ""
    return "\n\n".join(filter(None, [f"### {module}.{name}", *calls, text, listed]))


def public_modules() -> Iterator[tuple[str, Path, ast.Module, list[str]]]:
    """Those with an `__all__`."""
    for path in sorted(
        PACKAGE.rglob("*.py"), key=lambda path: path.with_suffix("").as_posix().removesuffix("/__init__")
    ):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        tree = ast.parse(path.read_bytes())
        for node in tree.body:
            if "._" not in module and isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                yield module, path, tree, ast.literal_eval(node.value)


def python_page() -> str:
    parts = ["# Python reference", NOTICE, "[Python](python.md) shows how these are used, and lists the options."]
    for module, path, tree, names in public_modules():
        parts += [f"## {module}", (ast.get_docstring(tree) or "").split("\n\n")[0]]
        parts += [
            entry(module, path, name) for name in sorted(names, key=lambda name: (name[0].isupper(), name not in FIRST))
        ]
    return "\n\n".join(parts) + "\n"


PAGES = {ROOT / "docs/operations.md": operations_page, ROOT / "docs/python-reference.md": python_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        page.write_text(write(), "utf-8")
