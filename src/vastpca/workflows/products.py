"""Plans and runs one product of the data with known vectors."""

from dataclasses import replace

import numpy as np

from vastpca.planning.planner import plan_statistics
from vastpca.store.publishing import OutputTransaction
from vastpca.store.result import create_array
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
    transaction: OutputTransaction | None = None,
    reserve: int = 0,
) -> Product:
    """See `ProductPass`. With a staging place, the product becomes its `scores`.

    `reserve` is the bytes of the caller's own arrays.
    """
    runtime, source, k = job.runtime, matrix.source, operand.shape[1]
    resources = job.resources
    resources = replace(resources, held=resources.held + operand.nbytes + reserve)
    partitioning = plan_statistics(
        source, resources, k, stored=transaction is not None
    ).partitioning
    task = ProductPass(matrix, partitioning, operand, axis, offset, with_squares)
    if transaction:
        shape = source.shape[axis], k
        rows = task.output_rows if task.streamed else shape[0]
        sink = runtime.call(create_array, transaction, "scores", shape, operand.dtype, rows)
        task = replace(task, sink=sink)
    size = partitioning.short * source.bytes_per_cell
    product = runtime.fold(
        title,
        task,
        partitioning.partitions,
        task.merge,
        bytes_per_row=size,
        threads=partitioning.threads,
    )
    if task.sink and product.pieces:
        runtime.call(task.sink.write, slice(None), product.values.astype(operand.dtype))
    return product
