"""How labels and numbers are written in figures and pages."""

import unicodedata

from vastpca.analysis.summary import counted
from vastpca.analysis.vectors import is_transposed
from vastpca.store.record import Record

# Control characters, lone surrogates and non-characters cannot be drawn or written to SVG.
_UNPRINTABLE = ("Cc", "Cs", "Cn", "Zl", "Zp")


def short(label: object, limit: int = 32) -> str:
    """A label on one line. A long one loses its middle, since ids tend to differ at their ends."""
    text = str(label)
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"
    return "".join(" " if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def escaped(label: object, limit: int = 32) -> str:
    """A label for Matplotlib, which would read the text between dollar signs as a formula."""
    return short(label, limit).replace("$", r"\$")


def percent(share: float) -> str:
    """A share that is rounded neither to nothing nor to everything."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 - 1e-6 else f"{share:.1%}"


def component_title(record: Record, component: int) -> str:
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
