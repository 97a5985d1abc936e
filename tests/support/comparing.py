"""Generated tables, and what it means for two trees to be the same."""

import random

import polars as pl
from polars.testing import assert_frame_equal


def mixed_table(rows, seed=0):
    """Ordered and nominal features with nulls, a weight `w`, classes `y` and `grade`, a number `score`."""
    rng = random.Random(seed)

    def sometimes(value):
        return None if rng.random() < 0.1 else value

    table = []
    for _ in range(rows):
        real, count, level = rng.gauss(0, 1), rng.randrange(40), rng.randrange(5)
        score = real + count / 20 - level % 2 + rng.gauss(0, 0.7)
        table.append(
            {
                "real": sometimes(real),
                "count": sometimes(count),
                "level": sometimes("abcde"[level]),
                "flag": rng.random() < 0.3,
                "w": rng.choice([0.5, 1.0, 2.25]),
                "y": "yes" if score > 0.5 else "no",
                "grade": min(3, max(0, round(score))),
                "score": score,
            }
        )
    return pl.DataFrame(table)


ORDERED_AND_NOMINAL = ["real", "count", "level", "flag"]


def assert_same_tree(tree, expected):
    """The same splits and row counts, and other floats to 1e-9."""
    got, wanted = pl.from_arrow(tree.nodes), pl.from_arrow(expected.nodes)
    assert_frame_equal(got, wanted, rel_tol=1e-9, abs_tol=1e-12)
    assert got["threshold"].equals(wanted["threshold"])
