"""Whole jobs: their stages, in order."""
