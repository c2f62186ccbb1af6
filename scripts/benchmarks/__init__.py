"""Times vastpca and its peers side by side."""
