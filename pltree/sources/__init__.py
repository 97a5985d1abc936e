"""Where rows come from: paths, Parquet, Arrow IPC, CSV, and the frames of polars and other libraries."""
