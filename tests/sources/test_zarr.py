import json
import os
import shutil

import numcodecs
import pytest
import zarr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

from tests.reading import DTYPES, assert_reads, numbers, opened, shapes_and_chunks, whole
from vastpca.errors import BudgetError, InputError
from vastpca.sources.zarr import ZarrSource

X = numbers((40, 30))
PLAIN = {
    "zstd": {},
    "bare": {"compressors": None},
    "gzip": {"compressors": GzipCodec()},
    "checksum": {"compressors": [BloscCodec(), Crc32cCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "v2 blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc(clevel=0)},
    "v2 lz4 F": {"zarr_format": 2, "compressors": numcodecs.LZ4(), "order": "F"},
    "v2 zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib()},
}
OTHER = {
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "sharded": {"shards": (20, 30)},
    "sharded blosc": {
        "shards": {"shape": (20, 30), "index_location": "start"},
        "compressors": BloscCodec(clevel=0),
    },
    "v2 filtered": {
        "zarr_format": 2,
        "filters": numcodecs.Shuffle(),
        "compressors": numcodecs.Blosc(clevel=0),
    },
}
ALL = PLAIN | OTHER


def written(path, values=X, chunks=(10, 10), **storage):
    zarr.create_array(
        path, shape=values.shape, dtype=values.dtype, chunks=chunks, overwrite=True, **storage
    )[...] = values
    return path


def source_of(path, absent_chunks="error"):
    return ZarrSource(zarr.open_array(path, mode="r"), str(path), absent_chunks)


def chunk_file(path):
    """The key of the second row of chunks or shards, and its file."""
    key = zarr.open_array(path, mode="r").metadata.encode_chunk_key((1, 0))
    return key, path / key


@settings(max_examples=50)
@given(shapes_and_chunks(), st.sampled_from(DTYPES), st.sampled_from(list(PLAIN)))
@example(((8, 3), (8, 1)), "<u4", "zstd")
@example(((8, 6), (8, 6)), ">f8", "v2 lz4 F")
def test_any_grid_and_type(tmp_path, layout, dtype, storage):
    values = numbers(layout[0], dtype)
    assert_reads(source_of(written(tmp_path / "x", values, layout[1], **PLAIN[storage])), values)


@pytest.mark.parametrize("storage", [*PLAIN, "sharded", "sharded blosc"])
def test_plain_chunks_are_decoded_without_zarr_python(tmp_path, monkeypatch, storage):
    source = source_of(written(tmp_path / "x", **ALL[storage]))
    monkeypatch.delattr("vastpca.sources.zarr.checked_array")
    assert_reads(source, X)


@pytest.mark.parametrize("storage", OTHER)
def test_other_codecs(tmp_path, storage):
    source = source_of(written(tmp_path / "x", **OTHER[storage]))
    assert source.chunks == (10, 10)
    assert_reads(source, X)


@pytest.mark.skipif(not hasattr(zarr.Array, "write_chunk_sizes"), reason="needs a newer zarr")
def test_an_irregular_grid(tmp_path):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        path = written(tmp_path / "x", chunks=[[5, 25, 10], [29, 1]])
    assert_reads(opened(path).source, X)
    (path / "c/2/1").unlink()
    with pytest.raises(InputError, match=r"1 of its 6 chunks.*c/2/1"):
        opened(path)


@pytest.mark.parametrize("folder", [".", "x"])
def test_a_zipped_store(tmp_path, folder):
    written(tmp_path / "x", shards=(20, 30))
    root = tmp_path / "x" if folder == "." else tmp_path
    archive = shutil.make_archive(tmp_path / "store", "zip", root, folder)
    source = opened(archive).source
    assert_reads(source, X)
    assert list(source.fingerprints()) == [archive]


@pytest.mark.parametrize("storage", ["zstd", "v2 blosc", "sharded"])
def test_an_absent_chunk(tmp_path, storage):
    path = written(tmp_path / "x", **ALL[storage])
    source, (key, file) = source_of(path), chunk_file(path)
    file.unlink()
    with pytest.raises(InputError, match=rf"1 of its \d+ chunks.*{key}.*--absent-chunks fill"):
        source_of(path)
    with pytest.raises(InputError, match=f"lacks its chunk {key}"):
        whole(source)
    assert_reads(source_of(path, "fill"), zarr.open_array(path, mode="r")[...])


def test_a_vast_array_without_chunks_is_refused_at_once(tmp_path):
    zarr.create_array(tmp_path / "x", shape=(10**9, 10**9), chunks=(10, 10), dtype="f4")
    with pytest.raises(BudgetError, match="1,000,000,000 x 1,000,000,000"):
        opened(tmp_path / "x")
    shape = (10**5, 10**5)
    zarr.create_array(tmp_path / "x", shape=shape, chunks=(10, 10), dtype="f4", overwrite=True)
    with pytest.raises(InputError, match="c/0/0, c/0/1, c/0/2"):
        opened(tmp_path / "x")


@pytest.mark.parametrize("share", [0, 0.6])
@pytest.mark.parametrize("storage", ALL)
def test_a_truncated_chunk_is_named(tmp_path, storage, share):
    path = written(tmp_path / "x", **ALL[storage])
    key, file = chunk_file(path)
    os.truncate(file, int(share * file.stat().st_size))
    with pytest.raises(InputError, match=f"chunk {key} of"):
        whole(source_of(path, "fill"))


def test_a_flipped_bit_fails_the_checksum(tmp_path):
    path = written(tmp_path / "x", compressors=Crc32cCodec())
    key, file = chunk_file(path)
    file.write_bytes(bytes([file.read_bytes()[0] ^ 1]) + file.read_bytes()[1:])
    with pytest.raises(InputError, match=f"chunk {key} of.*checksum"):
        whole(source_of(path))


def test_a_chunk_that_decodes_to_too_few_values(tmp_path):
    key, file = chunk_file(written(tmp_path / "x"))
    file.write_bytes(numcodecs.Zstd().encode(X[:5, :10].copy()))
    with pytest.raises(InputError, match=f"chunk {key} of"):
        whole(source_of(tmp_path / "x"))


def test_a_deleted_store_is_not_read_as_fill_values(tmp_path):
    source = source_of(written(tmp_path / "x"), "fill")
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(InputError, match="deleted"):
        whole(source)
    with pytest.raises(InputError, match="deleted"):
        source.fingerprints()


def test_the_fingerprint_notices_a_rewritten_chunk(tmp_path):
    path = written(tmp_path / "x", compressors=None)
    os.utime(chunk_file(path)[1], (0, 0))
    source = source_of(path)
    before = json.dumps(source.fingerprints())
    assert json.dumps(source.fingerprints()) == before
    zarr.open_array(path, mode="r+")[10, 0] = 0
    assert json.dumps(source.fingerprints()) != before


def test_pickled_chunks_are_never_loaded(tmp_path):
    path = written(tmp_path / "x", zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text()) | {"filters": [{"id": "pickle"}]}
    (path / ".zarray").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=r"(?i)pickle"):
        opened(path)


def test_stale_consolidated_metadata_is_ignored(tmp_path):
    array = zarr.open_group(tmp_path / "x", zarr_format=2).create_array("X", data=X[:20])
    zarr.consolidate_metadata(tmp_path / "x")
    array.append(X[20:])
    assert_reads(opened(tmp_path / "x").source, X)


def test_a_relative_path_is_read_from_another_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written("x")
    sources = [opened("x").source, opened(zarr.open_array("x", mode="r")).source]
    monkeypatch.chdir(tmp_path.parent)
    for source in sources:
        assert_reads(source, X)


@pytest.mark.parametrize("storage", ["sharded", "sharded blosc"])
def test_a_shard_that_omits_a_chunk(tmp_path, storage):
    array = zarr.create_array(tmp_path, shape=(45, 25), chunks=(10, 10), dtype="f4", **ALL[storage])
    array[:30] = X[:30, :25]
    array[40:] = 1
    with pytest.raises(InputError, match="3 of the 6 chunks of its shard c/1/0"):
        source_of(tmp_path)
    assert_reads(source_of(tmp_path, "fill"), array[...])
    array[30:] = 2  # The chunks beyond the array's edge stay absent.
    assert_reads(source_of(tmp_path), array[...])


def test_a_matrix_with_an_unknown_codec_is_not_passed_over(tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    group["X"], group["embedding"] = X, X[:, :2]
    metadata = tmp_path / "X/zarr.json"
    metadata.write_text(metadata.read_text().replace("zstd", "unheard-of"))
    with pytest.raises(InputError, match=r"metadata of X.*--dataset from: embedding"):
        opened(tmp_path)
