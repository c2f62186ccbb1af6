"""The leading right singular vectors of a streamed matrix, three ways."""
