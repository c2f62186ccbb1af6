"""Any input or collection as one Zarr store, which later jobs open at once and read quickly."""

from dataclasses import asdict, dataclass
from typing import Any

from vastpca.collection.dataset import Part
from vastpca.options import CONVERT_OPTIONS
from vastpca.sources.locations import absolute, redacted
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import Preprocessor, naming_cells, transformed
from vastpca.workflows.provenance import provenance
from vastpca.workflows.writing import write_matrix


@dataclass(frozen=True, repr=False)
class Conversion:
    """What was written. It is a path too, so `fit` takes it."""

    output: str
    n_samples: int
    n_features: int
    dtype: str
    inputs: tuple[Part, ...]
    notes: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        """The same, for JSON."""
        return asdict(self) | {"output": redacted(self.output)}

    def __fspath__(self) -> str:
        return self.output

    def __repr__(self) -> str:
        shown = [str(part) for part in self.inputs[:10]]
        if more := len(self.inputs) - len(shown):
            shown.append(f"and {more:,} more inputs")
        shape = f"{self.n_samples:,} samples x {self.n_features:,} features, {self.dtype}"
        return "\n".join([*shown, *self.notes, f"Wrote {redacted(self.output)}: {shape}"])


def convert(job: Job) -> Conversion:
    steps = Preprocessor(job)
    factors = steps.factors(job.dataset)
    dataset = transformed(steps.top_variable(job.listed, factors)[0], factors, job.options.log)
    origin = provenance(job)
    attrs = {key: origin[key] for key in ("inputs", "fingerprints", "versions")} | {
        "options": {
            name: value for name, value in origin["options"].items() if name in CONVERT_OPTIONS
        },
        "notes": list(dataset.notes),
    }
    source = dataset.source
    with naming_cells(dataset):
        write_matrix(source, dataset.samples, dataset.features, dataset.sheet, attrs, job)
    n, p = map(int, source.shape)
    output = absolute(job.options.output or "")
    return Conversion(output, n, p, source.dtype.name, dataset.parts, dataset.notes)
