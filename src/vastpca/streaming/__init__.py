"""Passes over a matrix, and the runtimes that carry them out."""
