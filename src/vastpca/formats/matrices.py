"""What any array must be to serve as the matrix, and what the names of its axes say."""

import re
from collections.abc import Sequence

import numpy as np

from vastpca.errors import InputError
from vastpca.sources.arrays import REAL_KINDS

# Positive for what is a sample, negative for what is a feature. Cells and times yield to others.
ROLES = {
    **dict.fromkeys(["sample", "obs", "observation", "barcode", "subject", "patient", "gsm"], 2),
    **dict.fromkeys(["cell", "time"], 1),
    **dict.fromkeys(["feature", "var", "variable", "gene", "probe", "probeset", "transcript"], -2),
}
_ROLE = re.compile(rf"({'|'.join(ROLES)})s?(?:[_. ]?(?:id|name|label|symbol)s?)?")
_KINDS = {"c": "complex numbers", "V": "records", "M": "dates", "m": "durations"}


def role(name: str) -> int:
    found = _ROLE.fullmatch(name.lower())
    return ROLES[found[1]] if found else 0


def check_matrix(name: str, shape: Sequence[int], dtype: np.dtype, flattened: bool = False) -> None:
    """`flattened` allows further axes, which become part of the features."""
    if dtype.kind not in REAL_KINDS:
        raise InputError(
            f"{name} is not numeric: it holds {_KINDS.get(dtype.kind, 'text or objects')} "
            f"({dtype}). Give a matrix of real numbers."
        )
    if len(shape) < 2 or (len(shape) > 2 and not flattened):
        raise InputError(
            f"{name} is {len(shape)}-D, with shape {tuple(shape)}, but a 2-D matrix is needed. "
            "Reshape it to samples x features."
        )
    if not all(shape):
        raise InputError(
            f"{name} is empty: its shape is {tuple(shape)}. Give a matrix with values."
        )


def orientation(name: str, dimensions: Sequence[str]) -> tuple[str | None, str]:
    """Where dimension names put the samples, and the evidence. Further axes are flattened."""
    roles = [role(dimension) for dimension in dimensions]
    evidence = f"the dimensions are {', '.join(d or 'unnamed' for d in dimensions)}"
    if len(roles) > 2:
        if roles[0] < max(roles):
            raise InputError(
                f"The samples of {name} are not on its first axis ({evidence}), and the axes "
                "after the first become features. Transpose it first, with xarray for example."
            )
        return "rows", evidence
    if roles[0] == roles[1]:
        return None, ""
    return ("rows" if roles[0] > roles[1] else "columns"), evidence
