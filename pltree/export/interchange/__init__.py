"""Models to and from other libraries, by way of Treelite. It is an extra, so nothing here is imported early.

Treelite parses the trees. `libraries.py` gathers what it leaves out, `branches.py` makes its tests exact, and
`importing.py` writes the node tables. `to_treelite.py` goes the other way.
"""
