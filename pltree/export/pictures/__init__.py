"""A tree as a picture: `dot.py` for Graphviz, `svg.py`, and `html.py` for a page to explore.

All three draw what `summary.py` says of each node, so they agree. The other files are their parts.
"""
