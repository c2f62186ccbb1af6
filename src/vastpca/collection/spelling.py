"""Names and values that people typed in several ways: `Liver`, `liver ` and `liver`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from vastpca.errors import listing
from vastpca.formats.text.cells import TEXT

_INVISIBLE = re.compile("[\u200b\u2060\ufeff\u00ad]")
_ODD_SPACE = re.compile(r"[^\S \t\r\n]")
# Between digits a space separates two numbers, so "1 12" is not "11 2".
_IDLE_SPACE = re.compile(r"(?<![\d\s])\s+|\s+(?![\d\s])")
_GENOTYPE = re.compile(r"(?:([a-z]{1,4})\1){1,4}")
_MAX_GROUPS = 100_000  # With more values, a column holds ids or remarks.


def cleaned(text: str) -> str:
    """With ordinary spaces, composed accents and nothing invisible."""
    return _ODD_SPACE.sub(" ", _INVISIBLE.sub("", unicodedata.normalize("NFC", text))).strip()


def folded(text: object) -> str:
    """What spellings that differ only by case, spaces or Unicode form have in common."""
    return _unspaced(str(text)).casefold()


def _unspaced(text: str) -> str:
    return _IDLE_SPACE.sub("", unicodedata.normalize("NFKC", cleaned(text)))


def with_one_spelling(column: pd.Series) -> tuple[pd.Series, str | None]:
    """A column whose groups each have their commonest spelling, and a note on what was merged."""
    if (found := _groups(column)) is None:
        return column, None
    codes, values = found
    if len({folded(value) for value in values}) == len(values) and values == [
        *map(cleaned, values)
    ]:
        return column, None
    counts = np.bincount(codes[codes >= 0], minlength=len(values)).tolist()
    spellings: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at in sorted(range(len(values)), key=lambda at: -counts[at]):
        spellings[folded(values[at])][_unspaced(values[at])].append(at)
    sizes = [
        {text: sum(counts[at] for at in same) for text, same in cases.items()}
        for cases in spellings.values()
    ]
    keep_case = any(len(cases) > 1 and _case_may_matter(cases) for cases in sizes)
    names, merged = list(values), []
    for cases in spellings.values():
        for group in cases.values() if keep_case else [sum(cases.values(), [])]:  # noqa: RUF017
            name = cleaned(values[group[0]])
            merged += [f"{values[at]!r} as {name!r}" for at in group[1:]]
            for at in group:
                names[at] = name
    new_codes, new_values = pd.array([name or None for name in names], TEXT).factorize()
    groups = pd.Categorical.from_codes(
        np.append(new_codes, -1)[codes], new_values, ordered=_is_ordered(column)
    )
    result = pd.Series(groups, column.index, name=column.name)
    note = f"In column {column.name!r}, took {listing(merged)}." if merged else None
    return result if column.dtype == "category" else result.astype(TEXT), note


def case_note(column: pd.Series) -> str | None:
    """A sentence for wherever a column is used, if some of its groups differ only by case."""
    found = _groups(column)
    cases = defaultdict(list)
    for value in found[1] if found else ():
        cases[folded(value)].append(value)
    if not (alike := [" and ".join(map(repr, same)) for same in cases.values() if len(same) > 1]):
        return None
    return (
        f"Column {column.name!r} has separate groups that differ only by letter case: "
        f"{listing(alike)}. If they are one group, spell them alike."
    )


def respelled(value: str, values: Iterable[str]) -> str:
    """The one of `values` that is `value` but for a slip, or else `value`."""
    alike = [other for other in values if folded(other) == folded(value)]
    if len(alike) != 1:
        return value
    cases = {_unspaced(alike[0]): 1000, _unspaced(value): 1}
    return value if len(cases) > 1 and _case_may_matter(cases) else alike[0]


def _groups(column: pd.Series) -> tuple[np.ndarray, list[str]] | None:
    """The codes and the values of a column of text that forms groups, rather than names rows."""
    if column.dtype == "category":
        codes, values = column.cat.codes.to_numpy(), column.cat.categories
    elif column.dtype.kind in "OU" and column.iloc[: 2 * _MAX_GROUPS].nunique() < _MAX_GROUPS:
        codes, values = column.factorize()
    else:
        return None
    names_rows = len(values) > max(50, 0.8 * np.count_nonzero(codes >= 0))
    if names_rows or len(values) > _MAX_GROUPS or pd.api.types.infer_dtype(values) != "string":
        return None
    return codes, values.tolist()


def _is_ordered(column: pd.Series) -> bool:
    return column.dtype == "category" and bool(column.cat.ordered)


def _case_may_matter(counts: dict[str, int]) -> bool:
    """Whether these spellings of one word may be alleles (A, Aa, Lep/lep) or units (mM)."""
    spellings = ["".join(filter(str.isalpha, text)) for text in counts]
    letters = spellings[0].casefold()
    if len(letters) < 2 or _GENOTYPE.fullmatch(letters):
        return True
    if len(letters) <= 3 and any(re.search("[a-z][A-Z]", text) for text in spellings):
        return True
    *others, most = sorted(counts.values())
    return len(letters) == 2 and sum(others) > max(1, most / 4)
