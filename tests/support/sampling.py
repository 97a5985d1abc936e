"""Keeping costly grids of cases within CI's time.

Of a test marked `sampled(one_in=2)`, the cases that run by default lie like a chessboard's black squares.
So each value of one parameter is still tried, provided that another parameter has `one_in` values or more.
The seed shifts the board, and comes from the commit, so that a run of commits tries every case.
"""

import shutil
import subprocess
from collections import defaultdict
from pathlib import Path


def seed_of_commit():
    """The first digits of the commit's hash, or 0 in a copy that has no history."""
    if shutil.which("git") is None:
        return 0
    found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=Path(__file__).parent, capture_output=True)
    return 0 if found.returncode else int(found.stdout[:6], 16)


def left_out(items, seed):
    """The cases of sampled tests that run only with `-m slow`."""
    # For each list of parameters of each test: the position of each of its values.
    places = defaultdict(dict)
    for item in items:
        if (sampled := item.get_closest_marker("sampled")) is None:
            continue
        diagonal = seed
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
