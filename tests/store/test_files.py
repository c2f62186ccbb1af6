import pytest

from vastpca.errors import OutputError
from vastpca.store.files import writing


def write(path, text, overwrite=False):
    with writing(path, overwrite) as temporary:
        assert temporary.suffix == path.suffix
        temporary.write_text(text)


def test_a_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "new" / "t.tsv"
    write(path, "old")
    with pytest.raises(OutputError, match="--overwrite"):
        write(path, "new")
    assert path.read_text() == "old"
    write(path, "new", overwrite=True)
    assert [file.read_text() for file in path.parent.iterdir()] == ["new"]


def test_an_interruption_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path / "t.tsv", "old")
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "t.tsv", True) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(OutputError, match="exists"), writing(tmp_path / "t.tsv") as temporary:
        temporary.write_text("ours")
        (tmp_path / "t.tsv").write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_impossible_places_are_output_errors(tmp_path):
    write(tmp_path / "file", "")
    with pytest.raises(OutputError, match="not a regular file"):
        write(tmp_path, "", overwrite=True)
    with pytest.raises(OutputError, match="Cannot write"):
        write(tmp_path / "file" / "t.tsv", "")
