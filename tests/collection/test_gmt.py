import pytest

from vastpca.collection.tables import read_gmt
from vastpca.errors import InputError

TEXT = "G1 phase\thttp://localhost/g1\tCLN1\tCLN2\tNA\nS\t\tHTA1\n"


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "# yeast\n\n" + TEXT.replace("\n", "\t\t\n\t\t\n"),
        TEXT.replace("CLN1", '"CLN1"').replace("CLN2", " CLN2 "),
    ],
)
def test_ways_of_saving_the_same_sets(tmp_path, text):
    (tmp_path / "sets.gmt").write_bytes(text.encode())
    assert read_gmt(tmp_path / "sets.gmt") == {"G1 phase": ["CLN1", "CLN2", "NA"], "S": ["HTA1"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no members"),
        (b"G1,about,CLN1\n", "line 1 .* separated by tabs"),
        (b"S\t\tA\nS\t\tB\n", "line 2 repeats the set 'S'"),
        (b"S\tcaf\xe9\tA\n", "UTF-8"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, message):
    (tmp_path / "sets.gmt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_gmt(tmp_path / "sets.gmt")
