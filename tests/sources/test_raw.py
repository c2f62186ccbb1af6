import numpy as np
import pytest

from tests.reading import DTYPES, assert_reads, numbers
from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.raw import RawSource


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (13, 7), (3000, 200), (5, 40_000)])
def test_rectangles(tmp_path, shape, dtype):
    values = numbers(shape, dtype)
    (tmp_path / "x").write_bytes(b"header" + values.tobytes())
    assert_reads(RawSource(tmp_path / "x", shape, dtype, offset=6), values)


def test_a_temporary_file_is_only_checked_for_presence(tmp_path):
    np.ones(6).tofile(tmp_path / "x")
    source = RawSource(tmp_path / "x", (3, 2), "f8", temporary=True)
    assert source.fingerprints() == {}
    (tmp_path / "x").unlink()
    for use in (source.fingerprints, lambda: source.read(slice(0, 1), slice(0, 1), Buffers())):
        with pytest.raises(InputError, match="does not exist"):
            use()
