"""A model as one Parquet file: its table, with the rest as JSON in the metadata.

files.py        saving and loading
metadata.py     `ModelInfo` as JSON
migration.py    from what an earlier version wrote to what this one writes
checks.py       all that is assumed of a model, which is checked when one comes from a file
tree_checks.py  the same for the columns of a node table
agreement.py    that its derived columns agree with the others
"""
