import re

import fsspec
import pytest
import xarray

import vastpca
from tests.cluster.rig import ROOT, assert_correct
from tests.store.records import begin, publish, value_at
from vastpca.cli.main import main
from vastpca.errors import OutputError


def keys(url):
    return fsspec.filesystem("s3", use_listings_cache=False).find(url)


def test_workers_read_and_write_a_bucket_and_leak_nothing(
    cluster, tall, bucket, s3_settings, tmp_path, capsys
):
    files = fsspec.filesystem("s3")
    files.put(tall.path, f"{bucket}/expression.zarr", recursive=True)
    config = tmp_path / "s3.toml"
    config.write_text((ROOT / "configs/s3.toml").read_text().replace("s3://my-bucket", bucket))
    assert main(["fit", "--config", str(config), "-k", "3", "--scheduler", cluster.address]) == 0
    assert_correct(vastpca.open_result(f"{bucket}/pca.zarr"), tall.values)
    assert xarray.open_zarr(f"{bucket}/pca.zarr").scores.shape == (len(tall.values), 3)
    assert {key.split("/")[1] for key in keys(bucket)} == {"expression.zarr", "pca.zarr"}
    texts = [*capsys.readouterr(), cluster.log.read_text(errors="replace")]
    texts.append(files.cat(f"{bucket}/pca.zarr/zarr.json").decode())
    assert not re.search("dummy-(key|secret)", "".join(texts))


def test_replacing_follows_the_same_rules_as_on_a_disk(bucket):
    output = f"{bucket}/pca.zarr"
    fsspec.filesystem("s3").pipe(f"{output}.notes/mine.txt", b"mine")
    with pytest.raises(OutputError, match="vastpca did not write"):
        begin(f"{output}.notes", overwrite=True)
    with pytest.raises(OutputError, match="whole bucket"):
        begin(bucket)
    publish(output, 1)
    with pytest.raises(OutputError, match="Add --overwrite"):
        begin(output)
    publish(output, 2, overwrite=True)
    assert value_at(output) == 2
    assert {key.split("/")[1] for key in keys(bucket)} == {"pca.zarr", "pca.zarr.notes"}


@pytest.mark.parametrize("url", ["{}-absent/pca.zarr", "s3://me:hunter2@bucket/pca.zarr"])
def test_a_bad_output_url_is_one_message_without_secrets(bucket, tall, capsys, url):
    assert main(["fit", tall.path, "-o", url.format(bucket)]) in (3, 4)
    message = capsys.readouterr().err
    assert "pca.zarr" in message
    assert "hunter2" not in message
