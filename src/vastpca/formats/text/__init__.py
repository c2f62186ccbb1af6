"""Text files and workbooks."""
