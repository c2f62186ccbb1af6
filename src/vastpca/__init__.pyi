# What __init__.py imports lazily, spelled out for editors and type checkers.

from vastpca.api.jobs import convert, fit, inspect
from vastpca.api.result import Result, open_result
from vastpca.errors import VastPCAError
from vastpca.estimator import PCA

__all__ = ["PCA", "Result", "VastPCAError", "convert", "fit", "inspect", "open_result"]
__version__: str
