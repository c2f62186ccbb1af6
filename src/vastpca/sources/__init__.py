"""Picklable readers of rectangles of a matrix."""
