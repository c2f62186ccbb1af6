"""Questions asked of a result, one a file."""
