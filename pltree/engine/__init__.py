"""The split search: counts, criteria, bounds, the kinds of split and the level loop."""
