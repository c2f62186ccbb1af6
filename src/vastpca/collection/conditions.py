"""Conditions such as --where's. They are parsed and interpreted here, never passed to `eval`."""

import ast
import operator
import re
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import OptionError, listing

_EXAMPLE = """--where 'tissue == "liver" and (age > 50 or `batch id` in [1, 2])'"""
_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*') | `(?P<quoted>[^`]*)`
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
      | (?P<word>[\w.]+) | (?P<symbol>[<>=!]=|&&?|\|\|?|%in%|\S)""",
    re.VERBOSE,
)
_SPELLINGS = {
    **{word: word for word in ("and", "or", "not", "in", "is")},
    **{"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not"},
    **{"=": "==", "%in%": "in"},
}
_CONSTANTS = {"true": True, "false": False, "none": None, "missing": None, "na": None}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def selected_where(dataset: Dataset, condition: str) -> Dataset:
    """The samples that meet a condition. As in SQL and R, a missing value meets no comparison."""
    table = dataset.sheet.reset_index(drop=True)
    if "sample" not in table:
        table["sample"] = dataset.samples
    interpreter = _Interpreter(table, condition)
    mask = interpreter.mask()
    kept = np.flatnonzero(mask.fillna(False))
    if not len(kept):
        found = "".join(f" {_contents(table[name])}." for name in interpreter.columns_used)
        raise OptionError(f"No sample meets --where {condition!r}.{found}")
    note = f"--where kept {len(kept):,} of {len(table):,} samples"
    if unknown := mask.isna().sum():
        note += f"; {unknown:,} of the others have no value to compare"
    return reduce(Dataset.with_note, [*interpreter.notes, f"{note}."], dataset.take(samples=kept))


class _Interpreter:
    def __init__(self, table: pd.DataFrame, condition: str) -> None:
        self.table, self.condition = table, condition
        self.names: list[str] = []
        self.columns_used: dict[str, None] = {}
        self.notes: list[str] = []

    def mask(self) -> pd.Series:
        """True, False or NA for each row."""
        try:
            python = " ".join(map(self._as_python, _TOKEN.finditer(self.condition)))
            return self._evaluate(ast.parse(python, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError):  # the last two: nested too deeply
            raise self._error(f"it is not a condition. Write one like {_EXAMPLE}") from None

    def _as_python(self, token: re.Match[str]) -> str:
        """A token in Python syntax. Names become _0, _1, ..., as a column may be called `class`."""
        kind, text = token.lastgroup, token[0]
        if kind == "text":
            return repr(text[1:-1])
        if kind != "quoted" and text.lower() in _SPELLINGS:
            return _SPELLINGS[text.lower()]
        if kind in ("word", "quoted"):
            self.names.append(token[kind])
            return f"_{len(self.names) - 1}"
        if text == "#":
            raise SyntaxError  # Python would ignore the rest
        return text

    def _evaluate(self, node: ast.expr) -> pd.Series:
        match node:
            case ast.BoolOp(op, values):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(join, map(self._evaluate, values))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._evaluate(operand)
            case ast.Compare(left, ops, rights):
                return reduce(operator.and_, map(self._compared, [left, *rights], ops, rights))
            case ast.Name():
                column = self._value(node)
                if isinstance(column, pd.Series) and _kind(column) == "true or false":
                    return column.astype("boolean")
        raise SyntaxError

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> pd.Series:
        first = self._value(left)
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(first, pd.Series):
                raise SyntaxError
            items = right.elts if isinstance(right, ast.List | ast.Tuple | ast.Set) else [right]
            wanted = [self._value(item, first) for item in items]
            if any(isinstance(value, pd.Series) for value in wanted):
                raise SyntaxError
            found = first.isin(self._checked(first, wanted)).astype("boolean").mask(first.isna())
            return found if isinstance(op, ast.In) else ~found

        second = self._value(right, first)
        column, other = (first, second) if isinstance(first, pd.Series) else (second, first)
        if not isinstance(column, pd.Series):
            raise self._error("it compares two values. Column names take no quotes, or backticks")
        if other is None and isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            return (column.isna() == isinstance(op, ast.Is | ast.Eq)).astype("boolean")
        if type(op) not in _COMPARISONS:
            raise SyntaxError
        if isinstance(op, ast.Eq | ast.NotEq) and not isinstance(other, pd.Series):
            self._checked(column, [other])
        self._require_same_kind(column, other)
        known = column.notna() & pd.notna(other)
        sides = [side[known] if isinstance(side, pd.Series) else side for side in (first, second)]
        return _COMPARISONS[type(op)](*sides).astype("boolean").reindex(column.index)

    def _value(self, node: ast.expr, beside: Any = None) -> Any:
        """A column or a constant. A bare word may be a value of the column beside it."""
        match node:
            case ast.Constant(str() | int() | float() as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Name(placeholder):
                return self._named(self.names[int(placeholder[1:])], beside)
        raise SyntaxError

    def _named(self, name: str, beside: Any) -> Any:
        if name in self.table:
            self.columns_used[name] = None
            column = self.table[name]
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.astype(object).infer_objects()
            # Dates become text too: ISO dates compare correctly as strings.
            return column.astype("string") if _kind(column) == "text" else column
        is_column = isinstance(beside, pd.Series)
        if is_column and _kind(beside) == "text" and (beside == name).any():
            return name  # the shell has removed the quotes of a text value
        if name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        values = f"{_contents(beside)}. " if is_column else ""
        hint = ". Add annotations with --sheet" if len(self.table.columns) == 1 else ""
        raise self._error(
            f"there is no column {name!r}. {values}The columns are {listing(self.table, 30)}{hint}"
        )

    def _checked(self, column: pd.Series, values: list[Any]) -> list[Any]:
        """The values to compare with, noting any that no row has: it is probably misspelt."""
        for value in values:
            self._require_same_kind(column, value)
        if _kind(column) == "text" and (absent := set(values) - set(column.dropna().unique())):
            names = listing(map(repr, sorted(absent)))
            self.notes.append(f"--where names {names}, which no sample has: {_contents(column)}.")
        return values

    def _require_same_kind(self, column: pd.Series, other: Any) -> None:
        is_column = isinstance(other, pd.Series)
        if (kind := _kind(other if is_column else pd.Series([other]))) != _kind(column):
            what = other.name if is_column else repr(other)
            raise self._error(
                f"it compares {column.name} ({_kind(column)}) with {what} ({kind}). "
                f"{_contents(column)}. Text takes quotes, and numbers take none"
            )

    def _error(self, problem: str) -> OptionError:
        return OptionError(f"Cannot use --where {self.condition!r}: {problem}.")


def _kind(column: pd.Series) -> str:
    inferred = pd.api.types.infer_dtype(column)
    if inferred == "boolean":
        return "true or false"
    return "a number" if inferred in ("integer", "floating", "mixed-integer-float") else "text"


def _contents(column: pd.Series) -> str:
    values = column.dropna().unique().tolist()
    if _kind(column) == "a number" and len(values) > 10:
        return f"{column.name} runs from {min(values):g} to {max(values):g}"
    return f"{column.name} holds {listing(map(repr, values), 10) or 'nothing'}"
