"""What was done to the data, and how accurately, in the words of a methods section."""

from collections.abc import Iterator

from vastpca.analysis.summary import counted
from vastpca.report.wording import dimension_noun, point_noun
from vastpca.results.record import Record

_LOGS = {"log2": "log2(x)", "log2p1": "log2(x + 1)", "log1p": "ln(x + 1)"}
_FILLS = {"mean": "the mean of their {}", "lowrank": "a low-rank estimate"}


def steps(record: Record) -> Iterator[str]:
    """The preprocessing, in the order in which it was applied."""
    options, point, dimension = record.attrs["options"], point_noun(record), dimension_noun(record)
    if options["where"]:
        yield f"Samples were kept where {options['where']}."
    if options["normalize"]:
        yield f"Each sample was scaled to a total of {options['normalize']:,g}."
    if options["log"]:
        yield f"Each value x was replaced by {_LOGS[options['log']]}."
    if options["features"]:
        yield f"The features listed in {options['features']} were kept."
    if options["top_variable"]:
        ranking = options["variable_by"]
        yield f"The {options['top_variable']:,} features of highest {ranking} were kept."
    if options["transpose"]:
        yield "The features were taken as the points, and the samples as the dimensions."
    if options["missing"] == "drop":
        yield f"Any {dimension} with a missing value was left out."
    elif filled := record.attrs["missing_values"]:
        fill = _FILLS[options["missing"]].format(dimension)
        yield f"Missing values ({filled:,}) were replaced by {fill}."

    centred = {"features": dimension, "samples": point, "both": f"{point} and each {dimension}"}
    which = centred.get(options["center"])
    yield f"Each {which} was centred on its mean." if which else "Nothing was centred."
    if options["scale"]:
        yield f"Each {dimension} was scaled to unit variance."
    else:
        yield f"The {dimension}s were not scaled."


def accuracy(record: Record) -> str:
    attrs = record.attrs
    return (
        f"The {attrs['solver']} solver found {counted(record.n_components, 'component')} in "
        f"{counted(attrs['passes'], 'pass', 'passes')} over the data, in {attrs['precision']}, "
        f"taking {attrs['seconds']:,.1f} s. The tolerance on each eigenvalue's relative error "
        f"was {attrs['options']['tol']:g}. The largest residual of a component, relative to "
        f"its singular value, is {record.vector('residual').max():.1e}."
    )
