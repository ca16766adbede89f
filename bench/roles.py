"""What a program's text says of its tensors that their types and shapes do not, so that they get suitable values."""

import re

_COMMENT = re.compile(r"#.*")
_PRODUCT = re.compile(r"\baccum\s*(?::[^=;\n]*)?=(?!=)([^;\n]*)")
_OFFSETS = re.compile(r"\boffsets\s*=\s*(\w+)\s*[,)]")
_SUBSCRIPT = re.compile(r"(\w+)\[(\w+)\]")


def writes_product(text: str) -> bool:
    return bool(_PRODUCT.search(_COMMENT.sub("", text)))


def weight_names(text: str) -> set[str]:
    """B, and all else that stands on the right of a written product."""
    written = _PRODUCT.search(_COMMENT.sub("", text))
    return {"B", *re.findall(r"\w+", written[1].partition("@")[2] if written else "")}


def offsets_name(text: str) -> str | None:
    found = _OFFSETS.search(_COMMENT.sub("", text))
    return found[1] if found else None


def subscripts(text: str) -> list[tuple[str, str]]:
    """The two names of each `x[ids]`. They need not be tensors."""
    return _SUBSCRIPT.findall(_COMMENT.sub("", text))
