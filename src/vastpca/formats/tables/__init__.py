"""What text matrices and sheets share: lines, cells and the layout of a table."""
