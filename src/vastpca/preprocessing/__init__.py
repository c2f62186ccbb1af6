"""What a fit does to its data before the solver, as one object that repeats and undoes it."""

from vastpca.preprocessing.sequence import Preprocessing

__all__ = ["Preprocessing"]
