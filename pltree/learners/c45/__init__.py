"""C4.5: splits by gain ratio, rows divided where a value is missing, and error-based pruning."""
