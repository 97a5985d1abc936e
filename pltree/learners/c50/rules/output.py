"""From selected rules to the table of a rule set, in the user's own names, labels and units."""

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.output.thresholds import thresholds
from pltree.learners.c50.rules.building import Rules
from pltree.learners.c50.rules.conditions import Rule
from pltree.model.info import ModelInfo
from pltree.model.rules import RuleTable, rule_schema


def to_rule_model(selected: Rules, encoding: Encoding, info: ModelInfo) -> RuleTable:
    assert info.classes is not None
    rules, table, schema = selected.rules, selected.table, rule_schema(info)
    cuts = list({(each.feature, each.value) for rule in rules for each in rule.conditions if not each.codes})
    feature, value = pl.DataFrame(cuts, {"feature": pl.UInt32, "value": encoding.value_dtype}, orient="row")
    texts = dict(zip(cuts, thresholds(feature, value, value, encoding), strict=True))
    table = table.with_row_index("rule_id").with_columns(
        conditions=pl.Series(
            [_state_conditions(rule, encoding, texts) for rule in rules], dtype=schema["conditions"]
        ),
        prediction=info.classes[table["class_id"]],
    )
    return RuleTable(table.select(schema.names()).cast(schema), selected.default, info)


def _state_conditions(
    rule: Rule, encoding: Encoding, texts: dict[tuple[int, int], str]
) -> list[dict[str, object]]:
    """Make one CONDITION for each feature, which says what the rule's conditions on it say together."""

    def together(feature: int) -> dict[str, object]:
        own, codes = [each for each in rule.conditions if each.feature == feature], encoding.features[feature]
        named, dtype = {"feature": codes.feature.name}, codes.feature.dtype
        if codes.feature.nominal:
            common = set.intersection(*(set(each.codes) for each in own))
            return {**named, "categories": [codes.values[code - 1] for code in sorted(common)]}
        lower = max((each.value for each in own if each.is_above), default=None)
        upper = min((each.value for each in own if not each.is_above), default=None)
        if isinstance(dtype, pl.Enum):  # Its ordinals are the positions of its labels.
            first, end = (None if bound is None else bound + 1 for bound in (lower, upper))
            return {**named, "categories": dtype.categories[first:end].to_list()}
        bounds = {"lower": lower, "upper": upper}
        return {
            **named,
            **{name: texts[feature, value] for name, value in bounds.items() if value is not None},
        }

    return list(map(together, dict.fromkeys(each.feature for each in rule.conditions)))
