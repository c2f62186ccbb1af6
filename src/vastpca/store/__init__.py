"""The record of a fit, its Zarr store, and publishing."""
