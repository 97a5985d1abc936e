"""A model as one Parquet file: its table, with the rest as JSON in the metadata.

files.py        saving and loading
metadata.py     `ModelInfo` as JSON
migration.py    from what an earlier version wrote to what this one writes
tree_checks.py  checks all that is assumed of a node table that comes from a file
checks.py       does the same for a rule set or an ensemble
agreement.py    checks that a node table's derived columns agree with the others
"""
