import re

import fsspec
import numpy as np
import pytest
import xarray

import vastpca
from tests.cluster.rig import ROOT, assert_correct
from tests.store.records import begin, fill, publish, value_at
from vastpca.cli.main import main
from vastpca.errors import InputError, OutputError
from vastpca.runtime.processes import this_process
from vastpca.store import publishing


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


def test_a_run_that_stopped_while_copying_is_refused_by_readers_and_resumed(bucket):
    output = f"{bucket}/pca.zarr"
    owner, identity = this_process() | {"host": "another-machine"}, {"seed": 0}
    stopped = fill(begin(output, owner=owner, identity=identity), 1)
    stopped.save_checkpoint("first", [np.arange(3)])
    (stopped.output / publishing.ROOT).write_json(
        publishing.unfinished_root(stopped.run, {"mean": 0})
    )
    stopped.store.copy_files(["mean/zarr.json"], stopped.output)
    with pytest.raises(InputError, match="unfinished"):
        value_at(output)
    resumed = begin(output, resume=True, identity=identity)
    assert resumed.load_checkpoint("first")[0].tolist() == [0, 1, 2]
    with pytest.raises(OutputError, match="Another run is writing"):
        begin(output).publish()
    resumed.publish()
    assert value_at(output) == 1


@pytest.mark.parametrize("url", ["{}-absent/pca.zarr", "s3://me:hunter2@bucket/pca.zarr"])
def test_a_bad_output_url_is_one_message_without_secrets(bucket, tall, capsys, url):
    assert main(["fit", tall.path, "-o", url.format(bucket)]) in (3, 4)
    message = capsys.readouterr().err
    assert "pca.zarr" in message
    assert "hunter2" not in message
