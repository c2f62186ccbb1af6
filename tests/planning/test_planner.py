"""Plans made from metadata alone, for matrices far larger than any test could hold."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastpca.errors import BudgetError, OptionError
from vastpca.options import Options
from vastpca.planning.planner import Problem, plan_fit, plan_statistics
from vastpca.runtime.base import Resources, _tree
from vastpca.sources.base import Source
from vastpca.streaming.passes import GramProduct, Pass
from vastpca.streaming.profile import Standardizer
from vastpca.streaming.reader import Reader

GB = 10**9
LAPTOP = Resources(workers=1, threads=4, memory=8 * GB, held=GB // 5)
CLUSTER = Resources(workers=256, threads=4, memory=16 * GB, held=GB // 5, driver_free=8 * GB)


class Described(Source):
    def __init__(self, shape, chunks, dtype="f4"):
        self.shape, self.chunks, self.dtype = shape, chunks, np.dtype(dtype)

    def read(self, rows, columns, buffers):
        raise AssertionError("planning must not read")


def plan(source, resources=LAPTOP, **options):
    options = Options.of(output="pca.zarr", **options)
    return plan_fit(source, Problem.of(source.shape, options), resources)


@pytest.mark.parametrize(
    ("shape", "chunks", "solver", "samples_long"),
    [
        ((9_000_000, 800), (8_000, 800), "gram", True),
        ((900, 8_000_000), (300, 5_000), "gram", False),
        ((300_000, 90_000), (500, 9_000), "randomized", True),
    ],
)
def test_the_solver_follows_the_shape(shape, chunks, solver, samples_long):
    chosen = plan(Described(shape, chunks))
    assert (chosen.solver, chosen.partitioning.samples_long) == (solver, samples_long)
    assert chosen.partitioning.block_rows % chosen.method.chunk_rows == 0


@pytest.mark.parametrize(
    "source",
    [
        Described((722_425, 67_186), (1, 2_000), "u4"),
        Described((125_000_000, 20_000), (1000, 5000)),
    ],
    ids=["ARCHS4", "10 TB"],
)
def test_a_huge_job_has_a_small_graph_and_a_small_driver(source):
    tracemalloc.start()
    chosen = plan(source, CLUSTER)
    method, partitioning = chosen.method, chosen.partitioning
    reduction = GramProduct(np.zeros((partitioning.short, 64), "f4"))
    task = Pass(
        Reader(source, partitioning, method.dtype, Standardizer(source.shape[0])), reduction
    )
    graph, *_ = _tree(task, partitioning.partitions, np.add, ())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 256 <= partitioning.n_partitions <= 8 * 256 * 4
    assert len(pickle.dumps(graph)) < reduction.operand.nbytes + 5_000_000
    assert peak < 100_000_000
    assert chosen.memory <= CLUSTER.memory


def test_chunks_across_the_blocks_are_rechunked_not_read_again_and_again():
    chosen = plan(Described((40_000_000, 500), (40_000_000, 1)))
    assert chosen.method.rechunked
    assert chosen.passes == 3


def test_refusals_give_both_sizes_and_a_way_out():
    with pytest.raises(BudgetError, match=r"needs about \d+.* GB, and 8 GB.*--solver randomized"):
        plan(Described((300_000, 90_000), (500, 9_000)), solver="gram")
    with pytest.raises(OptionError, match=r"-k is 41.* at most 39 components"):
        plan(Described((40, 9_000), (40, 100)), n_components=41)


@given(
    n=st.integers(2, 10**8),
    p=st.integers(1, 10**5),
    chunks=st.tuples(st.integers(1, 10**4), st.integers(1, 10**4)),
    memory=st.integers(GB // 3, 50 * GB),
    workers=st.sampled_from([1, 3, 40]),
)
def test_a_plan_covers_the_matrix_within_its_budget(n, p, chunks, memory, workers):
    resources = Resources(workers, 2, memory, GB // 5, None if workers == 1 else 64 * GB)
    try:
        chosen = plan(Described((n, p), chunks), resources)
    except BudgetError:
        assert memory < 2 * GB
        return
    partitioning, rows = chosen.partitioning, chosen.partitioning.output_rows(200)
    assert chosen.memory <= memory
    assert [partition.start for partition in partitioning.partitions[1:]] == [
        partition.stop for partition in partitioning.partitions[:-1]
    ]
    assert partitioning.partitions[-1].stop == partitioning.long
    assert all(partition.start % rows == 0 for partition in partitioning.partitions)
    assert partitioning.copy.in_memory <= workers * partitioning.copy.memory_limit


@pytest.mark.parametrize(("cells", "tiled"), [(150_000, True), (1_500_000, False)])
def test_statistics_of_a_csc_file_follow_its_columns_in_little_memory(cells, tiled):
    source = Described((cells, 500), (cells, 1), "f8")
    source.density = 0.08
    chosen = plan_statistics(source, Resources(1, 2, GB // 2, GB // 5), tiled=tiled)
    assert not chosen.partitioning.samples_long
