"""Statistics and tables that are computed from a result, without reading the data."""
