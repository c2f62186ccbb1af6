"""Compact tables for notebooks. They inherit the notebook's colours and need no script."""

from html import escape

from vastpca.errors import listing
from vastpca.report.wording import percent, short, size_of
from vastpca.store.record import Record

_SHOWN = 5


def table_html(rows: list[tuple[str, str]]) -> str:
    """A table of names and values, both taken as plain text."""
    left = 'style="text-align:left;vertical-align:top;white-space:pre-line"'
    body = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(value)}</td></tr>"
        for name, value in rows
    )
    # The classes keep a notebook's MathJax away from dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def result_html(record: Record) -> str:
    ratios = record.vector("explained_variance_ratio")
    first = (f"{name} {percent(ratio)}" for name, ratio in ratios[:_SHOWN].items())
    rows = [
        ("PCA of", size_of(record)),
        ("Components", f"{record.n_components}, with {percent(ratios.sum())} of the variance"),
        ("Variance", ", ".join(first) + (", …" if len(ratios) > _SHOWN else "")),
        ("Solver", f"{record.attrs['solver']}, residual {record.vector('residual').max():.1e}"),
        ("Sheet", listing(map(short, record.sheet.columns), 8)),
        ("Stored at", record.location or ""),
    ]
    return table_html([(name, value) for name, value in rows if value])
