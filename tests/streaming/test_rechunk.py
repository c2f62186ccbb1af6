import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.sources.strict import LAYOUTS, StrictSource, dense
from vastpca.errors import BudgetError, InputError, OutputError
from vastpca.runtime.base import ThreadRuntime
from vastpca.runtime.progress import Progress
from vastpca.sources.scratch import tile_bytes, tile_shape
from vastpca.streaming.rechunk import staged
from vastpca.workflows.job import Scratch

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(301, 47)) * (RNG.random((301, 47)) < 0.2)
RUNTIME = ThreadRuntime(Progress(quiet=True), None, 2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chunks", [(301, 1), (64, 10)])
def test_a_copy_reads_each_chunk_once_and_then_never(tmp_path, layout, chunks):
    source = StrictSource(MATRIX, layout, chunks)
    copy = staged(source, RUNTIME, Scratch(str(tmp_path), "s"), memory=40_000, threads=2)
    assert_array_equal(dense(copy), MATRIX)
    assert_array_equal(dense(copy, slice(60, 70), slice(3, 40)), MATRIX[60:70, 3:40])
    assert len(source.reads) > 2
    assert (source.chunks_read() == 1).all()
    assert copy.fingerprints() == source.fingerprints()
    assert (copy.density is None) == (source.density is None)


def test_a_copy_that_is_out_of_sight_is_noticed(tmp_path):
    scratch = Scratch(str(tmp_path), "s")
    copy = staged(StrictSource(MATRIX), RUNTIME, scratch, memory=10**6, threads=2)
    scratch.remove()
    with pytest.raises(InputError, match="does not exist"):
        copy.fingerprints()


def test_unwritable_scratch_names_the_flag(tmp_path):
    with pytest.raises(OutputError, match="--scratch"):
        staged(StrictSource(MATRIX), RUNTIME, lambda: str(tmp_path / "no/such"), 10**6, 1)


def test_tiles_are_whole_chunks_and_grow_across_first():
    source = StrictSource(MATRIX, chunks=(64, 10))
    assert tile_shape(source, tile_bytes(source, 64, 39)) == (64, 30)
    assert tile_shape(source, tile_bytes(source, 200, 47)) == (192, 47)
    assert tile_shape(source, 10**9) == MATRIX.shape
    with pytest.raises(BudgetError, match=r"64 x 10.*--memory"):
        tile_shape(source, 100)
