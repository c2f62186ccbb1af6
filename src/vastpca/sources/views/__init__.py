"""Sources over other sources. Nothing is read until the view is."""
