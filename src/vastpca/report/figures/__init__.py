"""The kinds of figure, one family a file. `Plotter` binds them to a result."""
