"""Turns a decorated function into a program's text. The source is kept, but for small edits at known places."""

import ast
import bisect
import copy
import inspect
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ._error import Error, error_at
from ._names import CONSTANTS, DTYPE_OF_TYPE, OPERATIONS, SIZE_LETTERS, SYMBOLS, TYPE_NAMES, Symbol, type_of

_RESERVED = {"accum", "A", "B", *CONSTANTS}
_UNDEFINED = object()


class Excerpt(NamedTuple):
    """The lines of a file that define one function. Offsets count bytes, as Python's syntax tree does."""

    file: str
    first_line: int
    code: bytes

    def error(self, offset: int, cause: str) -> Error:
        start = self.code.rfind(b"\n", 0, offset) + 1
        before = self.code[start:offset].decode(errors="replace")
        line, column = self.first_line + self.code.count(b"\n", 0, offset), len(before) + 1
        shown = self.code[start:].partition(b"\n")[0].decode()
        margin = "".join(character if character == "\t" else " " for character in before)
        return error_at(f"{self.file}:{line}:{column}: error: {cause}\n{shown}\n{margin}^", line, column)


class Piece(NamedTuple):
    start: int  # in the program's text
    excerpt: Excerpt
    offset: int
    is_verbatim: bool


@dataclass
class SourceMap:
    """The program's text, and where each piece of it came from."""

    text: bytes = b""
    pieces: list[Piece] = field(default_factory=list)

    def append(self, text: bytes, excerpt: Excerpt, offset: int, is_verbatim: bool) -> None:
        self.pieces.append(Piece(len(self.text), excerpt, offset, is_verbatim))
        self.text += text

    def relocated(self, error: Error) -> Error:
        lines = self.text.split(b"\n")
        before = lines[error.line - 1].decode()[: error.column - 1]
        position = sum(len(line) + 1 for line in lines[: error.line - 1]) + len(before.encode())
        piece = self.pieces[bisect.bisect_right(self.pieces, position, key=lambda piece: piece.start) - 1]
        cause = str(error).partition("\n")[0].partition(": error: ")[2]
        return piece.excerpt.error(piece.offset + (position - piece.start if piece.is_verbatim else 0), cause)


def _literal(value: object) -> str | None:
    """A constant as the language writes it, or None if it is not one."""
    if isinstance(value, Symbol):
        return value.name
    if value is None or value is Ellipsis or isinstance(value, bool):
        return "..." if value is Ellipsis else repr(value)
    if isinstance(value, numbers.Real):
        text = repr(int(value) if isinstance(value, numbers.Integral) else float(value))
        return f"({text})" if text.startswith("-") else text
    if isinstance(value, tuple | list):
        items = [_literal(item) for item in value]
        return None if None in items else "(" + "".join(f"{item}, " for item in items) + ")"
    return None if hasattr(value, "__dlpack__") and not isinstance(value, type) else TYPE_NAMES.get(type_of(value))


def _parameters(definition: ast.FunctionDef) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    """Each with its default."""
    arguments = definition.args
    positional = arguments.posonlyargs + arguments.args
    yield from zip(positional, [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults, strict=True)
    yield from zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)


def _defaults(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def _local_names(definition: ast.FunctionDef) -> set[str]:
    nodes = [node for statement in definition.body for node in ast.walk(statement)] + list(ast.walk(definition.args))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return names | {node.arg for node in nodes if isinstance(node, ast.arg)}


class _Writer:
    """Collects the program's function and its helpers, each helper before the first function that calls it."""

    def __init__(self) -> None:
        self.source_map = SourceMap()
        self._names: dict[FunctionType, str] = {}

    def name_of(self, function: FunctionType, is_program: bool = False) -> str:
        if function not in self._names:
            name = function.__name__
            while name in OPERATIONS or name in _RESERVED or name in self._names.values():
                name += "_"
            self._names[function] = name
            _Reader(self, function, is_program).write(name)
        return self._names[function]


class _Reader(ast.NodeVisitor):
    """Finds the edits that make one function's source a def of the language."""

    def __init__(self, writer: _Writer, function: FunctionType, is_program: bool) -> None:
        self._writer, self._function, self._is_program = writer, function, is_program
        code = function.__code__
        where = f"{code.co_filename}:{code.co_firstlineno}"
        if code.co_name == "<lambda>":
            raise Error(f"{where}: error: evtc cannot read a lambda; write a def")
        try:
            lines, first_line = inspect.getsourcelines(code)
        except OSError:
            raise Error(
                f"{where}: error: Python has no source for '{code.co_name}'; give the program as text"
            ) from None
        self._excerpt = Excerpt(code.co_filename, first_line, "".join(lines).encode())
        self._line_starts = [0]
        for line in lines:
            self._line_starts.append(self._line_starts[-1] + len(line.encode()))
        is_indented = lines[0][0].isspace()
        statement = ast.parse(("if 1:\n" if is_indented else "\n") + "".join(lines)).body[0]  # lines count from 2
        definition = statement.body[0] if isinstance(statement, ast.If) else statement
        if not isinstance(definition, ast.FunctionDef):
            raise self._error(definition, "evtc reads only plain functions")
        self._definition = definition
        self._locals = _local_names(definition) | _RESERVED
        self._edits: list[tuple[int, int, str]] = []

    def write(self, name: str) -> None:
        code, definition = self._excerpt.code, self._definition
        start, end = self._start(definition), self._end(definition)
        self._edits.append((start, code.index(b"(", start), f"def {name}"))
        self.visit(definition)
        margin = code[start - definition.col_offset : start]
        for line_start in self._line_starts:
            if margin and start < line_start < end and code.startswith(margin, line_start):
                self._edits.append((line_start, line_start + len(margin), ""))
        append, position = self._writer.source_map.append, start
        for begin, finish, text in sorted([*self._edits, (end, end, "\n")]):
            if begin >= position:  # else it lies within the edit before
                append(code[position:begin], self._excerpt, position, True)
                append(text.encode(), self._excerpt, begin, False)
                position = finish

    def _start(self, node: Any) -> int:
        return int(self._line_starts[node.lineno - 2] + node.col_offset)

    def _end(self, node: Any) -> int:
        return int(self._line_starts[node.end_lineno - 2] + node.end_col_offset)

    def _error(self, node: ast.AST, cause: str) -> Error:
        return self._excerpt.error(self._start(node), cause)

    def _replace(self, node: ast.AST, text: str) -> None:
        self._edits.append((self._start(node), self._end(node), text))

    def _remove_after(self, sign: bytes, node: ast.AST) -> None:
        """Removes the sign that precedes the node, the node, and any brackets around it."""
        code = self._excerpt.code
        begin, end = code.rindex(sign, 0, self._start(node)), self._end(node)
        for _ in range(code.count(b"(", begin, self._start(node))):
            end = code.index(b")", end) + 1
        self._edits.append((begin, end, ""))

    def _value(self, node: ast.expr) -> object:
        """What a name from outside the function, or an attribute of one, stands for now."""
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value)
            return owner if owner is _UNDEFINED else getattr(owner, node.attr, _UNDEFINED)
        if not isinstance(node, ast.Name) or node.id in self._locals:
            return _UNDEFINED
        cells = dict(zip(self._function.__code__.co_freevars, self._function.__closure__ or (), strict=True))
        try:
            return cells[node.id].cell_contents if node.id in cells else self._function.__globals__[node.id]
        except (KeyError, ValueError):
            return _UNDEFINED

    def _constant(self, node: ast.Name | ast.Attribute, place: ast.AST) -> str:
        value, spelling = self._value(node), ast.unparse(node)
        if value is _UNDEFINED and isinstance(node, ast.Name) and (node.id in self._locals or type_of(node.id)):
            return spelling
        if value is _UNDEFINED and isinstance(node, ast.Attribute):
            raise self._error(place, f"'{spelling}' is not a constant of the module, and values have no attributes")
        if value is _UNDEFINED:
            raise self._error(place, f"'{spelling}' is not defined; an input must be a parameter")
        text = _literal(value)
        if text is None:
            raise self._error(place, f"'{spelling}' is a {type(value).__name__}, not a constant; make it a parameter")
        return text

    def _callee(self, node: ast.Name | ast.Attribute) -> str:
        value = self._value(node)
        if isinstance(value, Symbol):
            return value.name
        last = node.id if isinstance(node, ast.Name) else node.attr
        package = str(getattr(value, "__module__", "")).partition(".")[0]
        if isinstance(value, FunctionType) and package not in ("torch", "numpy", "jax", "cupy"):
            return self._writer.name_of(value)
        if isinstance(node, ast.Name) and (value is _UNDEFINED or last in OPERATIONS):
            return last
        owner = self._value(node.value) if isinstance(node, ast.Attribute) else None
        if isinstance(owner, ModuleType) and owner.__name__ == "evtc" and value is _UNDEFINED:
            return last  # the parser knows what was probably meant
        advice = f"write evtc.{last}" if last in OPERATIONS else "call evtc's operations, or plain functions of them"
        raise self._error(node, f"'{ast.unparse(node)}' cannot be called in a program; {advice}")

    def _annotation(self, node: ast.expr) -> str | None:
        """In the language's words, or None for one that is meant for Python's type checkers."""
        tree = copy.deepcopy(node)
        is_quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            try:
                tree = ast.parse(node.value.strip(), mode="eval").body
            except SyntaxError:
                raise self._error(node, f"{node.value!r} is not a type, such as 'f32' or 'bf16[m, n]'") from None
        head = tree.value if isinstance(tree, ast.Subscript) else tree
        spelling = ast.unparse(head)
        if spelling not in DTYPE_OF_TYPE and self._value(head) is not _UNDEFINED:
            spelling = _literal(self._value(head)) or ""
        is_hint = spelling in ("int", "float") and not self._is_program
        if is_hint or not (type_of(spelling) or (is_quoted and spelling)):
            return None
        return spelling + (f"[{self._shape(tree.slice, node)}]" if isinstance(tree, ast.Subscript) else "")

    def _shape(self, shape: ast.expr, place: ast.AST) -> str:
        reader = self

        class Resolver(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.Name:
                spelling = ast.unparse(node)
                is_kept = spelling in SIZE_LETTERS or spelling in SYMBOLS or reader._value(node) is _UNDEFINED
                return ast.Name(spelling if is_kept else reader._constant(node, place))

            visit_Attribute = visit_Name

        return ast.unparse(Resolver().visit(shape))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        defaults = _defaults(self._function)
        for parameter, default in _parameters(node):
            if parameter.annotation:
                self._annotate(parameter.annotation)
            if default and node is not self._definition:
                self.visit(default)
            elif default and self._is_program:  # the call supplies it
                self._remove_after(b"=", default)
            elif default:
                text = _literal(defaults[parameter.arg])
                if text is None:
                    raise self._error(default, "a helper's default must be a constant")
                self._replace(default, text)
        if node.returns:
            self._remove_after(b"->", node.returns)
        for statement in node.body:
            self.visit(statement)

    def _annotate(self, annotation: ast.expr) -> None:
        text = self._annotation(annotation)
        if text is None:
            self._remove_after(b":", annotation)
        else:
            self._replace(annotation, text)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._replace(node.annotation, self._annotation(node.annotation) or ast.unparse(node.annotation))
        if node.value:
            self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        if isinstance(node.func, ast.Name | ast.Attribute):
            self._replace(node.func, self._callee(node.func))
        for argument in (*node.args, *node.keywords):
            self.visit(argument)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str) and type_of(node.value):
            self._replace(node, TYPE_NAMES[type_of(node.value)])

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # a docstring stays
            self.visit(node.value)

    def visit_Name(self, node: ast.Name | ast.Attribute) -> None:
        self._replace(node, self._constant(node, node))

    visit_Attribute = visit_Name


def _positional_names(function: FunctionType) -> tuple[str, ...]:
    """The parameters that follow A and B. There are none if the def has those elsewhere, as calls have them first."""
    code = function.__code__
    names = [name for name in code.co_varnames[: code.co_argcount] if name != "accum"]
    names = names[2:] if names[:2] == ["A", "B"] else names
    return () if "A" in names or "B" in names else tuple(names)


def read_function(function: object) -> tuple[str, SourceMap, dict[str, Any], tuple[str, ...]]:
    """The program's text, its map, the defaults of its inputs, and those that may follow A and B by position."""
    if not isinstance(function, FunctionType):
        raise Error(f"a program is a string or a plain function, not {type(function).__name__}")
    writer = _Writer()
    writer.name_of(function, is_program=True)
    defaults = {name: value for name, value in _defaults(function).items() if name not in _RESERVED}
    return writer.source_map.text.decode(), writer.source_map, defaults, _positional_names(function)
