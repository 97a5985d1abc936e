"""What the work runs on: the memory budget, threads, columns in memory, on disk or on Dask, and progress."""
