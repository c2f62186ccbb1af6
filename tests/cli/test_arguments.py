import pytest

from vastpca.cli.main import main
from vastpca.errors import OptionError
from vastpca.options import Options


@pytest.mark.parametrize(
    "words",
    [
        ["fit", "x.csv", "--where", "a > 1", "--where", "b > 1"],
        ["fit", "x.csv", "-k", "2", "--n-components", "3"],
        ["project", "pca.zarr", "x.csv", "-o", "a.tsv", "-o", "b.tsv"],
    ],
)
def test_a_flag_given_twice_is_refused(words, capsys):
    with pytest.raises(SystemExit):
        main(words)
    assert "is given twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    "given",
    [{"protect": "a"}, {"batch_method": "combat"}, {"variable_by": "dispersion"}, {"clip": 9}],
)
def test_an_option_that_would_do_nothing_is_refused(given):
    with pytest.raises(OptionError, match="does nothing without"):
        Options.of(**given)


def test_storage_options_nest_and_are_never_shown():
    options = Options.of(storage_options=["anon=False", "a.b=x=1", 'c={"d": 2}'])
    assert options.storage_options == {"anon": False, "a": {"b": "x=1"}, "c": {"d": 2}}
    assert "x=1" not in repr(options)
    with pytest.raises(OptionError, match=r"^--storage-option must be KEY=VALUE\.$"):
        Options.of(storage_options="hunter2")
