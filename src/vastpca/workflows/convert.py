"""Any input or collection as one Zarr store, which later jobs open at once and read quickly."""

from dataclasses import replace

from vastpca.errors import listing
from vastpca.options import CONVERT_OPTIONS
from vastpca.preprocessing.step import Described
from vastpca.workflows.copying import with_working_copy
from vastpca.workflows.delivery import Conversion, deliver
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import preprocess


def convert(job: Job) -> Conversion:
    options = job.options
    if options.normalize or options.batch or options.top_variable or options.where_features:
        job = with_working_copy(job)
    preprocessing, stage = preprocess(job)
    origin = Described(
        f"The data was converted from {listing(part.name for part in stage.base.parts)}."
    )
    preprocessing = replace(preprocessing, steps=(origin, *preprocessing.steps))
    written = deliver(job, stage, preprocessing, CONVERT_OPTIONS)
    assert isinstance(written, Conversion), "convert always has an output"
    return written
