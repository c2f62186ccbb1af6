"""The errors that users see. Each message gives the cause, the place and the remedy."""

from collections.abc import Iterable


class VastPCAError(Exception):
    """Anything that vastpca refuses or cannot finish."""

    exit_code = 1


class OptionError(VastPCAError, ValueError):
    """An option is unknown, malformed or impossible for this data."""

    exit_code = 2


class InputError(VastPCAError, ValueError):
    """An input is absent, damaged, ambiguous or not a numeric matrix."""

    exit_code = 3


class OutputError(VastPCAError):
    """The output cannot be written, or may not be replaced."""

    exit_code = 4


class BudgetError(VastPCAError):
    """The job does not fit in the memory allowed."""

    exit_code = 5


class AccuracyError(VastPCAError):
    """The solver could not reach the tolerance."""

    exit_code = 6


class RangeError(AccuracyError):
    """The squares of the values do not fit in the working dtype."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "The values are too large or too small to square in floating point. "
            "Multiply the data by a constant that brings them between 1e-140 and 1e140."
        )


class ClusterError(VastPCAError):
    """The cluster is unreachable, mismatched or failing."""

    exit_code = 7


class BadValueError(InputError):
    """One cell cannot be used. Tasks know only its position; the caller has the labels."""

    def __init__(self, sample: int, feature: int, problem: str) -> None:
        super().__init__(sample, feature, problem)
        self.sample, self.feature, self.problem = sample, feature, problem


class DomainError(BadValueError):
    """A cell has no logarithm. Its position is the one before any `--transpose`."""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items for a message: `a, b, c and 12 more`."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
