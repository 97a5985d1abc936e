"""The one engine that grows every learner's trees.

`grow.py` is the loop, and `plan.py` defines its split search as a query plan. All that is under
`accelerations/` gives the same splits as that plan, sooner. `output/` turns what has grown into a node table.
"""
