"""The streamed matrix, and the passes over it."""
