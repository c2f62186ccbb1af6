import inspect
import pydoc
import subprocess
import sys

import pytest

import vastpca
from scripts import reference
from vastpca.api.keywords import sentence
from vastpca.options import CONVERT_OPTIONS, SPECS

OF_FIT = sorted(SPECS.keys() - {"append"})


@pytest.mark.parametrize("path", reference.FILES)
def test_generated_files_are_current(path):
    found = (reference.ROOT / path).read_text(encoding="utf-8")
    assert found == reference.FILES[path](), "Run `python scripts/reference.py`."


@pytest.mark.parametrize(
    ("name", "options"), [("fit", OF_FIT), ("inspect", OF_FIT), ("convert", CONVERT_OPTIONS)]
)
def test_help_and_the_signature_show_every_option(name, options):
    function = getattr(vastpca, name)
    parameters, text = inspect.signature(function).parameters, pydoc.render_doc(function)
    assert parameters.keys() >= set(options)
    for option in set(options) - {"n_components", "output"}:
        assert parameters[option].annotation is not inspect.Parameter.empty
        assert sentence(SPECS[option].help) in text


def test_importing_the_package_loads_no_library():
    code = "import sys, vastpca; assert not {'numpy', 'pandas'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_stub_of_the_package_offers_what_the_package_does():
    names = {}
    exec((reference.ROOT / "src/vastpca/__init__.pyi").read_text(), names)
    assert sorted(names["__all__"]) == sorted(vastpca.__all__)
    assert all(names[name] is getattr(vastpca, name) for name in vastpca.__all__)
