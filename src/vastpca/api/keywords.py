"""Shows the declared options as the keyword arguments of the functions that take them.

`with_options` serves `help` and `inspect.signature`. Editors and type checkers run no code, so
they read the same in option_types.pyi, which scripts/reference.py generates from this module.
"""

import inspect
import os
import re
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from vastpca.options import (
    APPLY_OPTIONS,
    CONVERT_OPTIONS,
    PATH_OPTIONS,
    PROJECT_OPTIONS,
    SPECS,
    Options,
)

F = TypeVar("F", bound=Callable[..., Any])


class Keyword(NamedTuple):
    annotation: Any
    default: Any
    meaning: str


def _keyword(name: str, checked: Any) -> Keyword:
    """A caller may give more types than the checked option has, and None for the default."""
    spec, default = SPECS[name], getattr(Options, name)
    accepted: Any = Literal[spec.choices] if spec.choices else checked
    if typing.get_origin(checked) is tuple:
        item = typing.get_args(checked)[0]
        accepted = item if item is Any else item | Sequence[item]  # type: ignore[valid-type]
    if accepted is Any:
        return Keyword(Any, default, spec.help)
    if name in PATH_OPTIONS:
        accepted |= os.PathLike[str]
    if spec.metavar == "SIZE":
        accepted |= str
    return Keyword(accepted | None, default, spec.help)


KEYWORDS = {name: _keyword(name, kind) for name, kind in typing.get_type_hints(Options).items()}
KEYWORDS["client"] = Keyword(Any, None, "the Dask client to run on (default: the active one)")
# What each `**options` holds. The functions name `n_components` and `output` themselves.
OPTION_SETS = {
    "FitOptions": [name for name in SPECS if name not in ("n_components", "append")],
    "ConvertOptions": [name for name in CONVERT_OPTIONS if name != "output"],
    "ProjectOptions": [name for name in PROJECT_OPTIONS if name != "output"],
    "ApplyOptions": ["client", *(name for name in APPLY_OPTIONS if name != "output")],
}


def with_options(function: F) -> F:
    """Spell out `**options: "Unpack[FitOptions]"`, or another set, in signature and docstring."""
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    (chosen,) = re.findall(r"Unpack\[(\w+)\]", rest.annotation)
    lines = [inspect.getdoc(function) or "", "", "Other Parameters", "----------------"]
    for name in OPTION_SETS[chosen]:
        annotation, default, meaning = KEYWORDS[name]
        named.append(
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=default, annotation=annotation)
        )
        lines += [f"{name} : {type_text(annotation)}", f"    {sentence(meaning)}"]
    function.__doc__ = "\n".join(lines)
    function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
    del function.__annotations__[rest.name]  # It names a type that exists only in the stub.
    return function


def type_text(annotation: Any) -> str:
    """An annotation as one would type it, the same on every version of Python."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None:
        special = {type(None): "None", None: "None", ...: "..."}
        text = getattr(annotation, "__forward_arg__", annotation)
        return special.get(annotation) or getattr(text, "__name__", str(text))
    parts = [f'"{item}"' if origin is Literal else type_text(item) for item in arguments]
    if origin.__name__ in ("Union", "UnionType"):
        return " | ".join(sorted(parts, key="None".__eq__))
    return f"{origin.__name__}[{', '.join(parts)}]"


def sentence(meaning: str) -> str:
    return f"{meaning[0].upper()}{meaning[1:]}."
