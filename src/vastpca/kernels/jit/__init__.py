"""Loops compiled by Numba. They are imported only when used, since Numba is slow to load."""
