"""The HTML report, and tables for notebooks."""
