"""Options, metadata and memory in; a plan out."""
