"""From a tree to its selected rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.dataset.encoding import code_name
from pltree.errors import LimitError
from pltree.learners.c45.routes import Recoding
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c50.builder import TreeBuilder, class_weights
from pltree.learners.c50.finishing import leaves_of
from pltree.learners.c50.rules.bits import DescriptionLength
from pltree.learners.c50.rules.candidates import RuleShortener, confidence, rules_of_nodes
from pltree.learners.c50.rules.conditions import Rule, RuleRows, in_slices, profiles
from pltree.learners.c50.rules.selection import Profiles, RuleSelection, first_cover
from pltree.model.ballot import Ballot, vote_of
from pltree.model.likeliest import BLENDED_TIE, Costs, Decision
from pltree.runtime.distributed import Distributed
from pltree.runtime.kernels import repeated, take_rows

_ENTRIES_PER_COUNT = 4  # An entry takes a quarter of the memory of a row in a table of counts.
_HIGHEST_ERROR_RATE, _ERROR_RATE_OTHERWISE = 0.5, 0.45
_BITS_AT_ONCE = 100_000_000
_BYTES_PER_RULE = 4_000  # Each node gives a rule, which is kept in every form that it has as it is shortened.


@dataclass(frozen=True)
class Rules:
    """A rule set in a dataset's codes."""

    rules: list[Rule]
    # Each rule's `class_id`, `vote`, `n_rows`, `cover`, `errors`, `confidence` and `lift`.
    table: pl.DataFrame
    default: int
    n_classes: int
    recoding: Recoding

    def answers(self, shard: Shard, rows: pl.Series) -> Iterator[tuple[pl.Series, pl.Series, pl.Series]]:
        """Yield boosting's `Answers`. The confidence of a class is that of its narrowest rule that fires."""
        ballot, codes = Ballot(self.table, self.default), self.recoding.apply(shard)
        tested = {code_name(each.feature) for rule in self.rules for each in rule.conditions}
        counted = ballot.counted([pl.col(str(rule)) for rule in range(len(self.rules))], pl.col("zero"))
        answer = ballot.of_winner(counted, {k: pl.field(f"narrowest{k}") for k in ballot.by_class})
        columns = take_rows(codes.read(tested), rows) | {"row": rows}
        for some, masks in in_slices(columns, _BITS_AT_ONCE // (len(self.rules) + 100 * self.n_classes)):
            fired = {str(number): masks.cover(rule) for number, rule in enumerate(self.rules)}
            found = pl.DataFrame(fired | {"zero": repeated(0, len(some["row"]), pl.Int32)}).select(answer)
            label, sure = found.to_series().struct.unnest()
            yield some["row"], label, sure


def build_rules(tree: Skeleton, builder: TreeBuilder) -> Rules:
    dataset, factors, n_rows = builder.dataset, builder.class_factors, builder.dataset.n_rows
    tree.check_room(dataset.budget, bytes_per_node=_BYTES_PER_RULE)
    assert dataset.encoding.classes is not None
    n_classes, tested = len(dataset.encoding.classes), tree.tests["feature"].unique().to_list()
    plain_weights = class_weights(tree.root, n_classes)
    weights = plain_weights if factors is None else plain_weights * factors
    recoding, bits = Recoding.of(tree.tests, dataset.encoding), DescriptionLength.of(dataset, tested)
    rows = dataset.shards.map(partial(RuleRows.of, recoding, tested, factors))

    normalized_costs = _normalized_costs(builder.costs, weights)
    shortener = RuleShortener(rows, bits, weights.to_list(), n_rows, normalized_costs)
    found = shortener.candidates(rules_of_nodes(tree, recoding, builder.costs))
    order = sorted(range(len(found)), key=lambda rule: found[rule].label)
    found = [found[rule] for rule in order]

    covers = _profiles(rows, found, dataset.budget.counts * _ENTRIES_PER_COUNT, dataset.budget.threads)
    label = pl.Series([rule.label for rule in found], dtype=pl.Int64)
    lengths = pl.Series([bits.of_rule(rule) for rule in found], dtype=pl.Float64)
    table = _with_votes(covers.counts(label, covers.weight)).with_columns(label=label, bits=lengths)
    start = first_cover(covers, table, builder.least_weight)
    selection = RuleSelection(covers, table, n_classes, normalized_costs, start)
    selection.improve(_error_rate(tree, builder, n_classes), n_rows, pl.Series(order, dtype=pl.UInt32))

    # The class factors steered the selection, but the counts that are reported are without them.
    plain = covers.weight if factors is None else covers.weight / factors[covers.y]
    table = (
        _with_votes(covers.counts(label, plain))
        .with_row_index("rule")
        .with_columns(class_id=label, lift=pl.col("confidence") / (plain_weights / n_rows)[label])
        .filter(selection.chosen > 0)
        .sort("class_id", -pl.col("vote"), "rule")
    )
    costs = builder.costs if n_classes > 2 else None  # With two classes they are in the weights.
    default = _default_class(covers, ~selection.is_covered(), weights / n_rows, costs)
    return Rules([found[rule] for rule in table["rule"]], table.drop("rule"), default, n_classes, recoding)


def _with_votes(counts: pl.DataFrame) -> pl.DataFrame:
    sure = confidence(counts["cover"], counts["errors"])
    return counts.with_columns(confidence=sure, vote=vote_of(sure))


def _normalized_costs(costs: Costs | None, weights: pl.Series) -> Costs | None:
    """Divide the costs by the mean of 1 and the cost of a typical mistake.

    This gives None for two classes, whose costs are in the weights.
    """
    if costs is None or len(costs) <= 2:
        return None
    shares = (weights / weights.sum()).to_list()
    expected = (sum(share * cost for share, cost in zip(shares, own, strict=True)) for own in costs)
    typical = sum(share / (1 - share) * own for share, own in zip(shares, expected, strict=True) if share < 1)
    return tuple(tuple(cost / ((1 + typical) / 2) for cost in own) for own in costs)


def _profiles(rows: Distributed[RuleRows], rules: list[Rule], most_entries: int, threads: int) -> Profiles:
    # Few rows are covered by more than a tenth of many rules.
    step = most_entries // threads // min(len(rules) + 1, 20 + len(rules) // 10)
    add_up = partial(_add_up_profiles, len(rules), most_entries)
    return Profiles.of(rows.reduce(partial(profiles, rules, step, add_up), add_up).rechunk(), len(rules))


def _add_up_profiles(n_rules: int, most_entries: int, found: list[pl.DataFrame]) -> pl.DataFrame:
    total = pl.concat(found).group_by("rules", "y", maintain_order=True).sum()
    if total["rules"].list.len().cast(pl.Int64).sum() > most_entries:
        raise LimitError(
            f"The {n_rules:,} candidate rules overlap in too many ways to select within the memory limit. "
            "Raise memory_limit, or get a smaller tree by min_samples_leaf or max_depth."
        )
    return total


def _error_rate(tree: Skeleton, builder: TreeBuilder, n_classes: int) -> float:
    """Estimate the rules' error rate by that of the tree, or with costs by that of its root as a leaf."""
    if builder.costs is None and tree.tests.height:
        errors = leaves_of(tree)["errors"].sum()
    else:
        shares = tree.root.select(row=0, class_id="label", share=pl.col("weight") / pl.sum("weight"))
        errors = (
            tree.root["weight"]
            .filter(tree.root["label"] != Decision(BLENDED_TIE, 0, builder.costs).of_table(shares)[0])
            .sum()
        )
    rate = (errors + max(1, n_classes - 1)) / (builder.dataset.n_rows + n_classes)
    return _ERROR_RATE_OTHERWISE if rate > _HIGHEST_ERROR_RATE else float(rate)


def _default_class(covers: Profiles, is_left: pl.Series, shares: pl.Series, costs: Costs | None) -> int:
    """Choose the class for rows that no rule covers, by the training rows that are left and by `shares`."""
    left = pl.DataFrame({"label": covers.y, "weight": covers.weight}).filter(is_left).group_by("label").sum()
    weights = class_weights(left, len(shares))
    scores = (weights + 1) / (float(weights.sum()) + 2) + shares
    if costs is not None:
        scores = pl.Series([-float((scores * pl.Series(own)).sum()) for own in costs])
    return int(scores.round(9).arg_max() or 0)
