"""Out-of-core, distributed PCA for data larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `vastpca --help` does not wait for NumPy. See also __init__.pyi.
_MODULES = {
    "fit": "vastpca.api.jobs",
    "inspect": "vastpca.api.jobs",
    "convert": "vastpca.api.jobs",
    "open_result": "vastpca.api.result",
    "Result": "vastpca.api.result",
    "PCA": "vastpca.estimator",
    "VastPCAError": "vastpca.errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'vastpca' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
