"""Sending rows down fitted trees.

flat.py     the flat form: a tree's tests as a few columns, on codes
walk.py     the one walk over it. masks.py speeds that up for a small tree and many rows
coding.py   from a user's column to codes
routes.py   from a model's tables to its flat form and its codings
native.py   the flat form as a polars expression with no Python in it
blend.py    the answer for a row that C4.5 divides among branches
"""
