"""Keeping costly grids of cases within CI's time.

Of a test marked `sampled(one_in=2)`, the cases that run by default lie like a chessboard's black squares.
So each value of one parameter is still tried, provided that another parameter has `one_in` values or more.
"""

from collections import defaultdict


def left_out(items):
    """The cases of sampled tests that run only with `-m slow`."""
    places = defaultdict(
        dict
    )  # For each list of parameters of each test: the position of each of its values.
    for item in items:
        if (sampled := item.get_closest_marker("sampled")) is None:
            continue
        diagonal = 0
        for grid in item.iter_markers("parametrize"):
            names = (grid.args[0],) if isinstance(grid.args[0], str) else grid.args[0]
            # By identity, since frames and expressions cannot be compared or hashed as plain values.
            value, seen = (
                tuple(id(item.callspec.params[name]) for name in names),
                places[item.function, names],
            )
            diagonal += seen.setdefault(value, len(seen))
        if diagonal % sampled.kwargs["one_in"]:
            yield item
