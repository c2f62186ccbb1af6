"""Where tasks run: on threads, or on a cluster. The only code that schedules with Dask."""
