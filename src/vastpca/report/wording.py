"""How labels and numbers are written in figures and pages."""

import re
import unicodedata
from itertools import takewhile

from vastpca.analysis.summary import counted
from vastpca.analysis.vectors import is_transposed
from vastpca.store.record import Record

# Control characters, lone surrogates and non-characters cannot be drawn or written to SVG.
_UNPRINTABLE = ("Cc", "Cs", "Cn", "Zl", "Zp")
_FILE_NAME = re.compile(r".+\.[A-Za-z]\w{0,5}|.*/.*/.+")
_SHORT_NAME = 12


def short(label: object, limit: int = 32) -> str:
    """A label on one line. A long one loses its middle, since ids tend to differ at their ends."""
    text = str(label)
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"
    return "".join(" " if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def escaped(label: object, limit: int = 32) -> str:
    """A label for Matplotlib, which would read the text between dollar signs as a formula."""
    return short(label, limit).replace("$", r"\$")


def distinctive(names: list[str]) -> list[str]:
    """File names without the folders and the ending that all share. Other names stay whole."""
    if len(names) < 2 or not all(map(_FILE_NAME.fullmatch, names)):
        return list(names)
    # Words and separators alternate, so that GSE12 and GSE13 do not become 2 and 3.
    parts = [re.split(r"([\W_]+)", name) for name in names]
    start, end = _shared_start(parts), _shared_start([words[::-1] for words in parts])
    stems = [words[: len(words) - len(end)] for words in parts]
    folders = max((at + 1 for at, word in enumerate(start) if "/" in word), default=0)
    shortened = ["".join(words[folders:]) for words in stems]
    if max(map(len, shortened)) > _SHORT_NAME:
        shortened = ["".join(words[len(start) :]) for words in stems]
    return shortened if all(shortened) and len(set(shortened)) == len(names) else list(names)


def _shared_start(lists: list[list[str]]) -> list[str]:
    alike = takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))
    return [words[0] for words in alike]


def percent(share: float) -> str:
    """A share that is rounded neither to nothing nor to everything."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 - 1e-6 else f"{share:.1%}"


def component_title(record: Record, component: int) -> str:
    if "explained_variance_ratio" not in record.arrays:  # a projection in format 1
        return record.components[component]
    share = float(record.arrays["explained_variance_ratio"][component])
    return f"{record.components[component]} ({percent(share)})"


def point_noun(record: Record) -> str:
    """What a point of the score plot stands for."""
    return "feature" if is_transposed(record) else "sample"


def dimension_noun(record: Record) -> str:
    """What a loading belongs to."""
    return "sample" if is_transposed(record) else "feature"


def size_of(record: Record) -> str:
    points = counted(record.n_samples, point_noun(record))
    return f"{points} and {counted(record.n_features, dimension_noun(record))}"


def component_range(count: int) -> str:
    """The name of the first `count` components."""
    return "PC1" if count <= 1 else f"PC1 to PC{count}"
