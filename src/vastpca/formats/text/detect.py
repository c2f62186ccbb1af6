"""Text files and workbooks: the first line tells the format."""

import re

from vastpca.formats.containers.tenx import open_matrix_market
from vastpca.formats.stored import Request, Stored
from vastpca.formats.text.delimited import open_delimited
from vastpca.formats.text.gct import open_gct
from vastpca.formats.text.geo import open_series_matrix, open_soft
from vastpca.formats.text.lines import open_lines

_FORMATS = (
    (re.compile(r'"?!(series|sample)_', re.IGNORECASE), open_series_matrix),
    (re.compile(r"\^(database|dataset|series|platform|sample)\b", re.IGNORECASE), open_soft),
    (re.compile(r"#1\.[23]\s*$"), open_gct),
)


def open_text(location: str, request: Request) -> Stored:
    """Parse the file, once: later passes read the values from memory or from a scratch file."""
    with open_lines(location, request.dataset, request.memory) as lines:
        lines.skip_blank()
        if lines.peek().startswith("%%MatrixMarket"):
            return open_matrix_market(location, lines, request)
        read = next((read for start, read in _FORMATS if start.match(lines.peek())), open_delimited)
        return read(lines, request)
