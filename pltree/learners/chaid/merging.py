"""CHAID's merging of categories, for many tables at once: each round joins some pairs in every table.

A table is one feature at one node. A frame of *groups* is sorted by table and then by `group`, the number of
the group's first category. It also has the rows `n`, a list of class `weights`, and two flags: `is_ordinal`,
and `is_floating` for the missing category while it stands alone.
"""

import math

import polars as pl

from pltree.learners.chaid.chi_square import compare_pairs, log_p_value
from pltree.runtime.kernels import follow_to_ends, positions
from pltree.runtime.runs import batches

TIE = 1e-10  # Two logarithms of p tie if their relative difference is below this.

_log_p, _group, _partner = pl.col("log_p"), pl.col("group"), pl.col("partner")
_COLUMNS = ("table", "group", "n", "weights", "is_ordinal", "is_floating")


def log_of(alpha: float) -> float:
    return math.log(alpha) if alpha else -math.inf


class Merger:
    """Merges groups, and records which group has taken in each category."""

    def __init__(self, n_categories: int, most_values: int) -> None:
        self._owner = positions(n_categories)
        self._most_values = most_values

    def owners(self) -> pl.Series:
        """For each category, find the group that it has ended up in."""
        return follow_to_ends(self._owner)

    def merge_alike(self, groups: pl.DataFrame, alpha: float) -> pl.DataFrame:
        """Join the allowed pair of largest p while that is above `alpha` and there are more than two groups.

        Each group remembers its best partner until either is merged. A pair with a newly merged group is
        covered by that group, so a round tests a few rows of pairs, and not all pairs.
        """
        groups = groups.with_columns(partner=_group, log_p=pl.lit(0.0), is_stale=True)
        finished: list[pl.DataFrame] = []
        while (groups := _set_aside(groups, _of_three_or_more(groups["table"]), finished)).height:
            due = groups["is_stale"].arg_true()
            found = self._best_partners(groups, due)
            groups = groups.with_columns(groups[new.name].clone().scatter(due, new) for new in found)
            pairs = self._until_overtaken(groups, _next_pairs(groups, alpha))
            groups = self._join(_set_aside(groups, pairs["table"], finished), pairs)
            changed = pl.concat([pairs["keeper"], pairs["taken"]]).implode()
            groups = groups.with_columns(is_stale=_group.is_in(changed) | _partner.is_in(changed))
        return pl.concat(finished).sort("group")

    def _until_overtaken(self, groups: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
        """Cut each table's pairs off where a group that they make might have a better pair than the next."""
        is_followed = (pairs["table"] == pairs["table"].shift(-1)).fill_null(False)
        if not is_followed.any():
            return pairs
        followed = pairs.filter(is_followed)
        keeper, taken = (groups["group"].search_sorted(followed[name]) for name in ("keeper", "taken"))
        made = groups[keeper].with_columns(groups["weights"][keeper] + groups["weights"][taken])
        # A group that is taken in gets its keeper's number, so that it is not compared with the merged group.
        members = groups.with_columns(groups["group"].clone().scatter(taken, followed["keeper"]))
        both = pl.concat([members, made]).with_row_index().sort("table", maintain_order=True)
        best = self._best_partners(both, (both["index"] >= groups.height).arg_true())["log_p"]
        rival = best.clear(pairs.height).scatter(is_followed.arg_true() + 1, best)
        is_safe = pl.col("rival").cum_max().over("table") < _log_p * (1 + 2 * TIE)
        return pairs.with_columns(rival=rival).filter(is_safe.fill_null(True))

    def merge_small(self, groups: pl.DataFrame, least_rows: int) -> pl.DataFrame:
        """Join the smallest group to its best partner, while it has too few rows and is not the only one."""
        n, finished = pl.col("n"), list[pl.DataFrame]()
        is_smallest = (n == n.min().over("table")) & (n < least_rows) & (pl.len().over("table") > 1)
        while groups.height:
            rows = groups.select(is_smallest).to_series().arg_true()
            rows = rows.filter(groups["table"][rows].is_first_distinct())
            small, partner = groups["group"][rows], self._best_partners(groups, rows)["partner"]
            pairs = pl.DataFrame({"keeper": small.clip(None, partner), "taken": small.clip(partner, None)})
            groups = self._join(_set_aside(groups, groups["table"][rows], finished), pairs)
        return pl.concat(finished).sort("group")

    def _best_partners(self, groups: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
        """For each of these rows, find its first allowed `partner` of largest p, and that `log_p`."""
        table = groups["table"]
        start, end = table.search_sorted(table[rows], "left"), table.search_sorted(table[rows], "right")
        asked = pl.DataFrame({"row": rows, "start": start, "end": end})
        n_values = (end - start).cast(pl.Int64) * groups["weights"].list.len()[rows]
        found = [_best_of_allowed(groups, asked[some]) for some in batches(n_values, self._most_values)]
        return pl.concat([pl.DataFrame(schema={"partner": pl.UInt32, "log_p": pl.Float64}), *found])

    def _join(self, groups: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
        """Add each `taken` group to its `keeper`, and remove it."""
        if pairs.is_empty():
            return groups
        self._owner.scatter(pairs["taken"], pairs["keeper"])
        keeper, taken = (groups["group"].search_sorted(pairs[name]) for name in ("keeper", "taken"))
        left = positions(groups.height).scatter(taken, None).drop_nulls()
        renewed = positions(groups.height).scatter(keeper, positions(len(keeper)) + groups.height)[left]
        sums = (groups[name] for name in ("n", "weights"))
        return groups.drop("n", "weights")[left].hstack(
            [pl.concat([column, column[keeper] + column[taken]], rechunk=True)[renewed] for column in sums]
        )


def _next_pairs(groups: pl.DataFrame, alpha: float) -> pl.DataFrame:
    """List each table's best pair, then those that are sure to follow unless a merged group comes between.

    The run ends at a tie or at a group's second pair. In an ordinal table merging changes who is allowed.
    """
    table, size = pl.col("table"), pl.col("size")
    ranked = (
        groups.lazy()
        .with_columns(size=pl.len().over(table))
        .filter(_log_p > log_of(alpha))
        .select(
            *(table, size, _log_p, "is_ordinal"),
            keeper=pl.min_horizontal(_group, _partner),
            taken=pl.max_horizontal(_group, _partner),
            is_best=_log_p >= _log_p.max().over(table) * (1 + TIE),
        )
        .sort(table, pl.when(~pl.col("is_best")).then(-_log_p), "keeper", "taken")
        .unique(["keeper", "taken"], keep="first", maintain_order=True)
        .with_columns(turn=pl.int_range(pl.len()).over(table))
    )
    turn, is_new = pl.col("turn"), pl.concat_list("keeper", "taken").explode().is_first_distinct()
    is_tied = (table == table.shift(-1)) & (_log_p.shift(-1) >= _log_p * (1 + 2 * TIE))
    follows = is_new.gather_every(2) & is_new.gather_every(2, 1) & (turn < size - 2)
    follows &= ~(is_tied.fill_null(False) | pl.col("is_best") | pl.col("is_ordinal"))
    return (
        ranked.with_columns(ends_run=~follows & (turn > 0))
        .filter(pl.col("ends_run").cum_sum().over(table) == 0)
        .collect(engine="in-memory")
    )


def _of_three_or_more(table: pl.Series) -> pl.Series:
    return table.filter(table == table.shift(2))


def _set_aside(groups: pl.DataFrame, going_on: pl.Series, finished: list[pl.DataFrame]) -> pl.DataFrame:
    """Return the groups of the tables that are `going_on`, and add all other groups to `finished`."""
    goes_on = groups["table"].is_in(going_on.implode())
    if goes_on.all():
        return groups
    finished.append(groups.select(_COLUMNS).filter(~goes_on))
    return groups.filter(goes_on)


def _best_of_allowed(groups: pl.DataFrame, asked: pl.DataFrame) -> pl.DataFrame:
    """Find each asked `row`'s best partner. An ordinal group may join only a neighbour or the missing one."""
    row, other = asked.select("row", pl.int_ranges("start", "end", dtype=pl.UInt32)).explode("start")
    group, floats = groups["group"], groups["is_floating"]
    is_next = (other == row + 1) | (row == other + 1)
    allowed = (group[row] != group[other]) & (
        ~groups["is_ordinal"][row] | is_next | floats[row] | floats[other]
    )
    row, other = row.filter(allowed), other.filter(allowed)
    statistic, degrees = compare_pairs(groups["weights"][row], groups["weights"][other])
    tests = pl.DataFrame({"row": row, "other": other, "statistic": statistic, "degrees": degrees})
    # At equal degrees of freedom p falls as the statistic rises, so few tails need working out.
    tests = tests.filter(pl.col("statistic") <= pl.min("statistic").over("row", "degrees") * (1 + 2 * TIE))
    tests = tests.with_columns(log_p=log_p_value(tests["statistic"], tests["degrees"]))
    best = tests.filter(_log_p >= _log_p.max().over("row") * (1 + TIE))
    best = best.filter(best["row"].is_first_distinct())
    return pl.DataFrame({"partner": group[best["other"]], "log_p": best["log_p"]})
