"""A rule set: a table with a row for each rule, and the class of a row that no rule covers.

A rule has at most one condition on each feature. Like a branch of a tree, a condition is an interval
`lower < x <= upper` or a list of `categories`. A missing value meets no condition.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from pltree.dataset.columns import Dtypes
from pltree.dataset.feature import is_ordered
from pltree.expressions import column, in_pairs, look_up, struct_of
from pltree.model.ballot import Ballot, vote_of
from pltree.model.base import Model
from pltree.model.bounds import as_numbers, at_most
from pltree.model.conditions import counted
from pltree.model.info import ModelInfo
from pltree.model.nodes import node_schema
from pltree.model.planning import with_dtypes, zero_for_each_row
from pltree.model.routing.routes import TEST_COLUMNS, Routes
from pltree.runtime.kernels import repeated, scattered

CONDITION = pl.Struct(
    {"feature": pl.String, "lower": pl.String, "upper": pl.String, "categories": pl.List(pl.String)}
)

_LISTED_AT_ONCE = 16  # How many rules' ids `fired` gathers into a list before it drops the nulls.


def rule_schema(info: ModelInfo) -> pl.Schema:
    assert info.classes is not None
    return pl.Schema(
        {
            "rule_id": pl.Int64(),
            "conditions": pl.List(CONDITION),
            "prediction": info.classes.dtype,
            "n_rows": pl.Int64(),  # The training rows that meet all the conditions.
            "cover": pl.Float64(),  # Their weight.
            "errors": pl.Float64(),  # The weight of those among them that are of other classes.
            "confidence": pl.Float64(),
            "lift": pl.Float64(),  # The confidence over its class's share of the training rows.
        }
    )


@dataclass(frozen=True, eq=False)
class RuleTable(Model):
    """Row i of `rules` is rule i, with the columns of `rule_schema`."""

    rules: pl.DataFrame
    default: int  # The position of the class of a row that no rule covers.
    info: ModelInfo

    kind = "rule set"

    @property
    def size(self) -> str:
        return counted(len(self.rules), "rule", "rules")

    def stored(self) -> tuple[Iterator[pl.DataFrame], dict[str, Any]]:
        return iter([self.rules]), {"kind": "rules", "default": self.default}

    def conditions(self) -> pl.DataFrame:
        """A row for each condition, with its `rule_id`."""
        listed = self.rules.select("rule_id", "conditions")
        return listed.explode("conditions", empty_as_null=False).unnest("conditions")

    def test_tables(self, *columns: str) -> Iterator[pl.DataFrame]:
        yield self.chains.select(columns)

    @cached_property
    def chains(self) -> pl.DataFrame:
        """One table in which each rule is a tree: a chain of tests that have one branch each.

        A rule fires for the rows that reach the leaf at the end of its chain.
        """
        nodes: list[dict[str, Any]] = []
        for rule in self.rules["conditions"].to_list():
            nodes.append({})
            for condition in rule:
                for side in ("lower", "upper", "categories"):
                    if condition[side] is not None:
                        nodes[-1]["feature"] = condition["feature"]
                        nodes.append({"parent_id": len(nodes) - 1, side: condition[side]})
        schema = node_schema(self.info)
        return pl.DataFrame(nodes, {name: schema[name] for name in TEST_COLUMNS})

    @cached_property
    def ballot(self) -> Ballot:
        class_id, vote = self.info.class_ids(self.rules["prediction"]), vote_of(self.rules["confidence"])
        return Ballot(self.rules.select("cover", class_id=class_id, vote=vote), self.default)

    def predict_class_id(self) -> pl.Expr:
        return self.ballot.with_winner(self._from_fired(self.ballot.votes)).struct.field("winner")

    def predict_proba(self) -> pl.Expr:
        """Where no rule fires, all classes are equally likely."""
        ballot, names = self.ballot, self.info.class_names
        scores = {f"score{k}": score for k, score in ballot.scores().items()}

        def share(k: int) -> pl.Expr:
            own = pl.field(f"score{k}") / pl.field("total") if f"score{k}" in scores else 0.0
            return pl.when(pl.field("n_fired") > 0).then(own).otherwise(1 / len(names))

        return (
            ballot.with_winner(self._from_fired(ballot.counted))
            .struct.with_fields(**scores)
            .struct.with_fields(total=pl.sum_horizontal(map(pl.field, scores)))
            .struct.eval([share(k).alias(name) for k, name in enumerate(names)])
        )

    def vote(self) -> pl.Expr:
        """What the rule set casts in an ensemble: its `class_id`, with its score as the `vote`."""
        return self.ballot.of_winner(self._from_fired(self.ballot.counted), self.ballot.scores())

    def fired(self) -> pl.Expr:
        """A list of the rules that fire for each row."""

        def listed(fired: Sequence[pl.Expr], zero: pl.Expr) -> pl.Expr:
            ids = [pl.when(each).then(pl.lit(rule, pl.Int64)) for rule, each in enumerate(fired)]
            ids = ids or [pl.when(zero > 0).then(pl.lit(0, pl.Int64))]
            # Most ids are null, so they are dropped a few rules at a time and never all held together.
            some = (ids[start : start + _LISTED_AT_ONCE] for start in range(0, len(ids), _LISTED_AT_ONCE))
            return in_pairs(
                lambda one, other: pl.concat_list(one, other),
                [pl.concat_list(each).list.drop_nulls() for each in some],
            )

        return self._from_fired(listed)

    def _from_fired(self, answer: Callable[[Sequence[pl.Expr], pl.Expr], pl.Expr]) -> pl.Expr:
        """The expression that `answer` makes from whether each rule fires, and from a column of zeros.

        Each step is a struct, so that polars reads each feature once and tries each rule once.
        """
        features = self.tested_features

        def build(dtypes: Dtypes) -> pl.Expr:
            if not features:
                return answer([], zero_for_each_row(features, dtypes))
            inputs, fired = _firing(self.routes, [dtypes[feature.name] for feature in features])
            names = [f"rule{rule}" for rule in range(len(fired))]
            return (
                struct_of(inputs | {"zero": zero_for_each_row(features, dtypes)})
                .struct.eval([pl.field("zero"), *map(pl.Expr.alias, fired, names)])
                .struct.eval([answer(list(map(pl.field, names)), pl.field("zero")).alias("answer")])
                .struct.field("answer")
            )

        return with_dtypes(features, build)


def _firing(routes: Routes, found: list[pl.DataType]) -> tuple[dict[str, pl.Expr], list[pl.Expr]]:
    """The fields to read from the user's columns, and whether each rule fires, in terms of those fields."""
    inputs = {}
    for j, coding in enumerate(routes.codings):
        read = as_numbers if is_ordered(coding.feature) else coding.expression
        inputs[f"x{j}"] = read(column(coding.feature.name), found[j])
    listed = dict(zip(*routes.flat.listed.group_by("node").agg("code"), strict=True))
    fired, passed = [], list[pl.Expr]()
    for node, (j, cut, _, left, _) in enumerate(routes.flat.tests.iter_rows()):
        if j is None:
            fired.append(pl.all_horizontal(passed))
            passed = []
        elif cut is None:
            is_listed = scattered(
                routes.codings[j].n_codes, listed[node], repeated(True, 1, pl.Boolean), False
            )
            passed.append(look_up(is_listed, pl.field(f"x{j}")))
        else:
            is_below = at_most(pl.field(f"x{j}"), routes.codings[j].cuts(found[j]), cut - 1)
            passed.append(~is_below if left == node else is_below)
    return inputs, fired
