"""Plans and runs one product of the data with known vectors."""

from dataclasses import replace

import numpy as np

from vastpca.planning.planner import plan_survey
from vastpca.results.publishing import Staging
from vastpca.results.store import create_array
from vastpca.streaming.products import Product, ProductPass, Standardised
from vastpca.workflows.job import Job


def multiply(
    job: Job,
    title: str,
    matrix: Standardised,
    operand: np.ndarray,
    axis: int = 0,
    *,
    offset: np.ndarray | None = None,
    with_squares: bool = False,
    staging: Staging | None = None,
    reserve: int = 0,
) -> Product:
    """See `ProductPass`. With a staging place, the product becomes its `scores`.

    `reserve` is the bytes of the caller's own arrays.
    """
    runtime, source, k = job.runtime, matrix.source, operand.shape[1]
    resources = job.resources
    resources = replace(resources, held=resources.held + operand.nbytes + reserve)
    layout = plan_survey(source, resources, k, stored=staging is not None).layout
    task = ProductPass(matrix, layout, operand, axis, offset, with_squares)
    if staging:
        shape = source.shape[axis], k
        rows = task.output_rows if task.streamed else shape[0]
        sink = runtime.call(create_array, staging, "scores", shape, operand.dtype, rows)
        task = replace(task, sink=sink)
    size = layout.short * source.bytes_per_cell
    product = runtime.fold(
        title, task, layout.spans, task.merge, bytes_per_row=size, threads=layout.threads
    )
    if task.sink and product.pieces:
        runtime.call(task.sink.write, slice(None), product.values.astype(operand.dtype))
    return product
