"""Gene sets in GMT: one set a line, as a name, a description and the members, between tabs."""

import io

from vastpca.errors import InputError
from vastpca.sources.locations import Location, absolute, open_binary, reading, redacted


def read_gmt(location: Location) -> dict[str, list[str]]:
    """The members of each set, by its name."""
    sets: dict[str, list[str]] = {}
    where = redacted(location)
    with reading(location), open_binary(absolute(location)) as file:
        for number, line in enumerate(io.TextIOWrapper(file, encoding="utf-8-sig"), start=1):
            # Spreadsheets and R add quotes and trailing tabs.
            cells = [cell.strip().strip('"') for cell in line.split("\t")]
            if not any(cells) or line.startswith("#"):
                continue
            if len(cells) < 2 or not cells[0]:
                raise InputError(
                    f"Line {number} of {where} is not a gene set. A GMT line has a name, a "
                    "description and the members, separated by tabs."
                )
            if cells[0] in sets:
                raise InputError(
                    f"Line {number} of {where} repeats the set {cells[0]!r}. Rename or remove it."
                )
            sets[cells[0]] = [cell for cell in cells[2:] if cell]
    if not any(sets.values()):
        raise InputError(f"{where} lists no members of any set. Give --sets a GMT file.")
    return sets
