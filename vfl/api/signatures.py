"""The signatures of the model classes' constructors, derived from the structs of parameters."""

import inspect
import keyword

import msgspec
from msgspec import inspect as types

from parties.trees.parameters import TreeParameters
from vfl.api import aliases
from vfl.config.algorithms import ALGORITHMS, XGBOOST_VALUES
from vfl.config.fields import fields_of

_SCALARS = {
    types.BoolType: "bool",
    types.IntType: "int",
    types.FloatType: "float",
    types.StrType: "str",
    types.NoneType: "None",
}


def constructor_signature(algorithm: str) -> inspect.Signature:
    """Return a keyword for each of an algorithm's parameters, and then for XGBoost's spellings.

    The annotations are text, which `make reference` copies into models.pyi.
    """
    structs = [definition.parameters for definition in ALGORITHMS if definition.name == algorithm]
    keywords = {}
    for struct in structs:
        defaults = msgspec.structs.asdict(struct())
        for name, field in fields_of(struct).items():
            annotation = _annotation_of(name, field.type)
            if algorithm == "secureboost" and name in aliases.MAY_BE_FUNCTIONS:
                annotation = annotation.replace("| None", "| Callable[..., object] | None")
            keywords[name] = _keyword(name, annotation, defaults[name])
    has_trees = issubclass(structs[0], TreeParameters)
    for alias, name in aliases.NAMES.items():
        is_usual = has_trees or name == "seed"
        if is_usual and name in keywords and alias not in keywords and not keyword.iskeyword(alias):
            keywords[alias] = _keyword(alias, f"{keywords[name].annotation} | None", None)
    return inspect.Signature(list(keywords.values()))


def _keyword(name: str, annotation: str, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def _annotation_of(name: str, kind: types.Type) -> str:
    """Spell a parameter's type, with what Python callers may give beyond a job file's values."""
    annotation = _spell(kind)
    if name == "objective":
        return "Objective | XGBoostObjective | None"
    if name == "model":  # a torch module or a HorizontalModel
        return annotation.replace("| None", "| object | None")
    if name in XGBOOST_VALUES:
        spellings = ", ".join(map(repr, XGBOOST_VALUES[name]))
        return annotation.replace("]", f", {spellings}]")
    return annotation


def _spell(kind: types.Type) -> str:
    match kind:
        case types.Metadata():
            return _spell(kind.type)
        case types.UnionType():
            return " | ".join(sorted(map(_spell, kind.types), key=lambda text: text == "None"))
        case types.LiteralType():
            return f"Literal{list(kind.values)}"
        case types.VarTupleType():
            return f"Sequence[{_spell(kind.item_type)}]"
        case types.DictType():
            return f"Mapping[{_spell(kind.key_type)}, {_spell(kind.value_type)}]"
    return _SCALARS[type(kind)]
