"""Gene sets in GMT: one set a line, as a name, a description and the members, between tabs."""

from vastpca.errors import InputError
from vastpca.formats.tables.lines import open_lines
from vastpca.sources.locations import Location


def read_gmt(location: Location) -> dict[str, list[str]]:
    """The members of each set, by its name."""
    sets: dict[str, list[str]] = {}
    with open_lines(location) as lines:
        while lines.peek():
            place, cells = f"{lines.name}, line {lines.number:,}", lines.take_cells()
            if not cells or cells[0].startswith("#"):
                continue
            if len(cells) < 2 or not cells[0]:
                raise InputError(
                    f"{place} is not a gene set. A GMT line has a name, a description and the "
                    "members, separated by tabs. Start a comment with #."
                )
            if cells[0] in sets:
                raise InputError(f"{place} repeats the set {cells[0]!r}. Rename or remove it.")
            sets[cells[0]] = [cell for cell in cells[2:] if cell]
    if not any(sets.values()):
        raise InputError(f"{lines.name} lists no members of any set. Give --sets a GMT file.")
    return sets
