"""Any input or collection as one Zarr store, which later jobs open at once and read quickly."""

from vastpca.options import CONVERT_OPTIONS
from vastpca.workflows.delivery import Conversion, deliver
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import preprocess


def convert(job: Job) -> Conversion:
    preprocessing, stage = preprocess(job)
    written = deliver(job, stage, preprocessing, CONVERT_OPTIONS)
    assert isinstance(written, Conversion), "convert always has an output"
    return written
