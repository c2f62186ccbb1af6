"""Conditions such as --where's. They are parsed and interpreted here, never passed to `eval`."""

import ast
import operator
import re
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vastpca.collection.dataset import Dataset
from vastpca.collection.spelling import case_note, respelled
from vastpca.errors import OptionError, listing

MEASURED = ("total", "detected", "missing")
_EXAMPLES = {
    "sample": 'tissue == "liver" and (age > 50 or `batch id` in [1, 2])',
    "feature": 'detected >= 3 and not feature startswith "AFFX"',
}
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
# Arrow's regular expressions are RE2's, which take linear time whatever the pattern.
_TEXT_TESTS = {
    "contains": pc.match_substring,
    "startswith": pc.starts_with,
    "endswith": pc.ends_with,
    "matches": pc.match_substring_regex,
}
_DAY_OR_MONTH_FIRST = r"\d\d?([/.-])\d\d?[/.-]\d\d(\d\d)?\b"
_DATE = r"\d{4}[/.-]\d\d?[/.-]\d|(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9}\.? \d\d?),?[ -]\d{4}"
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def selected_where(dataset: Dataset, condition: str, axis: str = "samples") -> Dataset:
    """The "samples" or "features" that meet a condition on their sheet, with a note of how many."""
    flag, noun = ("--where", "sample") if axis == "samples" else ("--where-features", "feature")
    table = dataset.sheet if axis == "samples" else dataset.feature_sheet
    interpreter = _Interpreter(table, getattr(dataset, axis), condition, flag)
    mask = interpreter.mask()
    kept = np.flatnonzero(mask.fillna(False))
    if not len(kept):
        found = "".join(f" {_contents(column)}." for column in interpreter.columns.values())
        raise OptionError(f"No {noun} meets {flag} {condition!r}.{found}")
    note = (
        f"{flag} kept {len(kept):,} of {len(mask):,} {axis}, and left out {len(mask) - len(kept):,}"
    )
    if unknown := mask.isna().sum():
        note += f", of which {unknown:,} have no value to compare"
    dataset = dataset.filtered(axis, kept, f"{flag} {condition}")
    return reduce(Dataset.with_note, [*interpreter.notes, f"{note}."], dataset)


def evaluate(table: pd.DataFrame, condition: str, flag: str = "--where") -> np.ndarray:
    """Which rows meet a condition. As in SQL and R, a missing value meets no comparison.

    The index is the column `sample`, or `feature` if the flag is --where-features.
    """
    return _Interpreter(table, table.index, condition, flag).mask().to_numpy(bool, na_value=False)


def names_in(condition: str) -> set[str]:
    """The words of a condition that may name columns."""
    return {name for name, is_value in _translated(condition)[1] if not is_value}


def needs_measures(condition: str, table: pd.DataFrame) -> bool:
    """Whether it names a column that only a pass over the values can give."""
    return bool(names_in(condition) & (set(MEASURED) - set(table.columns)))


def _translated(condition: str) -> tuple[str, list[tuple[str, bool]]]:
    """The condition in Python's syntax, and its names, each with whether it is surely a value.

    Names become _0, _1, ..., as a column may be called `class`. `a contains b` becomes
    `a in contains @ b`, which has the precedence of a comparison and can follow `not`.
    """
    words: list[str] = []
    names: list[tuple[str, bool]] = []
    for token in _TOKEN.finditer(condition):
        kind, text = token.lastgroup, token[0]
        word = "" if kind == "quoted" else text.lower()
        before = next((word for word in words[:-3:-1] if word != "not"), "")
        if kind == "text":
            words.append(repr(text[1:-1]))
        elif word in _SPELLINGS:
            words.append(_SPELLINGS[word])
        elif word in _TEXT_TESTS and before.startswith("_"):
            words.append(f"in {word} @")
        elif kind in ("word", "quoted"):
            words.append(f"_{len(names)}")
            names.append((token[kind], word == "missing" and before in ("is", "==", "!=")))
        else:
            words.append("?" if text in "#@" else text)  # After #, Python would ignore the rest.
    return " ".join(words), names


class _Interpreter:
    def __init__(self, table: pd.DataFrame, ids: pd.Index, condition: str, flag: str) -> None:
        self.table, self.ids, self.condition, self.flag = table, ids, condition, flag
        self.noun = "feature" if flag == "--where-features" else "sample"
        self.python, self.names = _translated(condition)
        self.columns: dict[str, pd.Series] = {}  # those used so far
        self.notes: list[str] = []

    def mask(self) -> pd.Series:
        """True, False or NA for each row."""
        try:
            return self._evaluate(ast.parse(self.python, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError):  # the last two: nested too deeply
            example = f"{self.flag} '{_EXAMPLES[self.noun]}'"
            raise self._error(f"it is not a condition. Write one like {example}") from None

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
            match right:
                case ast.BinOp(ast.Name(test), ast.MatMult(), patterns):
                    found = self._text_test(test, first, self._values(patterns, first))
                case _:
                    found = first.isin(self._checked(first, self._values(right, first)))
            found = found.astype("boolean").mask(first.isna())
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
            first, (second,) = column, self._checked(column, [other])
        self._require_same_kind(column, other)
        if _kind(column) == "text" and not isinstance(op, ast.Eq | ast.NotEq):
            first, second = self._sortable(first), self._sortable(second)
        known = pd.notna(first) & pd.notna(second)
        sides = [side[known] if isinstance(side, pd.Series) else side for side in (first, second)]
        return _COMPARISONS[type(op)](*sides).astype("boolean").reindex(column.index)

    def _sortable(self, text: Any) -> Any:
        """A column or a value of text, with its dates written year first so that they sort."""
        column = text if isinstance(text, pd.Series) else pd.Series([text], dtype="string")
        values = pd.Index(column.dropna().unique())
        if len(unclear := values[values.str.match(_DAY_OR_MONTH_FIRST)]):
            raise self._error(
                f"the date {unclear[0]!r} may start with the day or the month. Write dates as "
                "2020-01-31, in the sheet too"
            )
        dates = values[values.str.match(_DATE)]
        times = pd.to_datetime(dates, format="mixed", errors="coerce", utc=True)
        spelled = times.strftime("%Y-%m-%d %H:%M:%S").str.removesuffix(" 00:00:00")
        column = column.map(pd.Series(spelled, dates)).astype("string").fillna(column)
        return column if isinstance(text, pd.Series) else column.iloc[0]

    def _text_test(self, test: str, column: pd.Series, patterns: list[Any]) -> pd.Series:
        """Whether each value passes with any of the patterns."""
        if _kind(column) != "text" or not all(isinstance(each, str) for each in patterns):
            raise self._error(f"{test} needs a column of text, and then text in quotes")
        cells, found = pa.array(column), np.zeros(len(column), bool)
        for pattern in patterns:
            try:
                found |= np.asarray(_TEXT_TESTS[test](cells, pattern).fill_null(False))
            except pa.ArrowInvalid as error:
                raise self._error(f"{error}. To look for plain text, use contains") from None
        return pd.Series(found)

    def _values(self, node: ast.expr, beside: pd.Series) -> list[Any]:
        """The constants of a list, or a single one."""
        items = node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else [node]
        values = [self._value(item, beside) for item in items]
        if any(isinstance(value, pd.Series) for value in values):
            raise SyntaxError
        return values

    def _value(self, node: ast.expr, beside: Any = None) -> Any:
        """A column or a constant. A bare word may be a value of the column beside it."""
        match node:
            case ast.Constant(str() | int() | float() as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Name(placeholder):
                return self._named(*self.names[int(placeholder[1:])], beside)
        raise SyntaxError

    def _column(self, name: str) -> pd.Series:
        if name not in self.columns:
            values = self.table.get(name, self.ids)
            column = pd.Series(values.array, name=name)
            self.notes += filter(None, [case_note(column)])
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.astype(object).infer_objects()
            # Dates become text too: ISO dates compare correctly as strings.
            self.columns[name] = column.astype("string") if _kind(column) == "text" else column
        return self.columns[name]

    def _named(self, name: str, is_value: bool, beside: Any) -> Any:
        if not is_value and (name in self.table or name == self.noun):
            return self._column(name)
        is_column = isinstance(beside, pd.Series)
        if is_column and _kind(beside) == "text" and (beside == name).any():
            return name  # the shell has removed the quotes of a text value
        if name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        values = f"{_contents(beside)}. " if is_column else ""
        sheet = "--sheet" if self.noun == "sample" else "--feature-sheet"
        hint = "" if len(self.table.columns) else f". Add annotations with {sheet}"
        names = listing(dict.fromkeys([*self.table, self.noun]), 30)
        raise self._error(f"there is no column {name!r}. {values}The columns are {names}{hint}")

    def _checked(self, column: pd.Series, values: list[Any]) -> list[Any]:
        """The values to compare with, as the column spells them. One that it lacks gets a note."""
        for value in values:
            self._require_same_kind(column, value)
        if _kind(column) != "text":
            return values
        absent = set(values) - set(column[column.isin(values)].unique())
        groups = column.dropna().unique() if absent else ()
        if len(groups) * len(absent) < 100_000:  # More are ids, which are matched exactly.
            values = [respelled(value, groups) if value in absent else value for value in values]
        if absent := absent & set(values):
            names = listing(map(repr, sorted(absent)))
            self.notes.append(
                f"{self.flag} names {names}, which no {self.noun} has: {_contents(column)}."
            )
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
        return OptionError(f"Cannot use {self.flag} {self.condition!r}: {problem}.")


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
