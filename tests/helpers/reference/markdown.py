"""The pieces of Markdown from which the generated pages are made."""

import re

from msgspec import inspect

SCALARS = {
    inspect.BoolType: "true or false",
    inspect.IntType: "whole number",
    inspect.FloatType: "number",
    inspect.StrType: "text",
    inspect.NoneType: "",
}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def document(title, *blocks):
    notice = "<!-- `make reference` writes this page from the code. -->"
    return "\n\n".join([f"# {title}", notice, *filter(None, blocks)]) + "\n"


def table(header, rows):
    cells = [header, ["---"] * len(header), *rows]
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells]
    return "\n".join(f"| {line} |" for line in lines)


def one_line(text):
    return " ".join(text.split())


def field_row(name, field, default):
    """Return the cells that describe a field of a struct: name, values, default and meaning."""
    meaning = field.type.extra_json_schema["description"]
    return f"`{name}`", _values(field.type), _default(default), meaning


def _values(kind):
    match kind:
        case inspect.Metadata():
            return _values(kind.type)
        case inspect.UnionType():
            return ", or ".join(filter(None, map(_values, kind.types)))
        case inspect.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
        case inspect.VarTupleType():
            return f"list of {_values(kind.item_type)}"
        case inspect.DictType():
            return f"{_values(kind.key_type)} to {_values(kind.value_type)}"
    limits = {sign: getattr(kind, name, None) for name, sign in BOUNDS.items()}
    bounds = [f"{sign} {_number(limit)}" for sign, limit in limits.items() if limit is not None]
    return f"{SCALARS[type(kind)]} {', '.join(bounds)}".strip()


def _default(value):
    if isinstance(value, bool | str):
        return f"`{value}`".lower()
    if isinstance(value, tuple):
        return ", ".join(map(_default, value))
    return _number(value) if isinstance(value, int | float) else str(value or "")


def _number(value):
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.8g}")
