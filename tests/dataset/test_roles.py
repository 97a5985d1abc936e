import polars as pl
import polars.selectors as cs
import pytest

from pltree.dataset.roles import RoleNames, resolve_roles
from pltree.errors import PltreeError

SCHEMA = pl.Schema(
    {"*": pl.Float32, "zip": pl.Int32, "day": pl.Date, "flag": pl.Boolean, "y": pl.String, "w": pl.Float64}
)


def kinds(**options):
    return [
        (feature.name, feature.nominal)
        for feature in resolve_roles(SCHEMA, RoleNames("y", **options)).features
    ]


def test_the_default_is_every_other_column():
    assert kinds(weight="w") == [("*", False), ("zip", False), ("day", False), ("flag", True)]
    assert resolve_roles(SCHEMA, RoleNames("y", "*", weight="w")).columns == ["*", "y", "w"]


def test_names_keep_their_order_and_selectors_skip_the_target_and_weight():
    assert kinds(features=["zip", "*", "zip"], categorical="zip") == [("zip", True), ("*", False)]
    assert kinds(features=cs.numeric() | cs.string(), categorical=cs.integer(), weight="w") == [
        ("*", False),
        ("zip", True),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Y "}, "target 'Y ' is not in the data. Did you mean 'y'"),
        ({"target": pl.Series([1])}, "column's name, not as a Series"),
        ({"target": "tags"}, "target 'tags' has type List"),
        ({}, "'tags' has type List.*exclude="),
        ({"features": ["zap"]}, "Did you mean 'zip'"),
        ({"features": 3}, "column's name"),
        ({"features": cs.by_name("zap")}, "zap"),
        ({"features": pl.col("zip") + 1}, "features="),
        ({"features": ["zip", "y"]}, "'y' is the target"),
        ({"features": ["w"], "weight": "w"}, "'w' is the weight"),
        ({"features": []}, "no feature"),
        ({"weight": "day"}, "weight 'day' has type Date"),
        ({"categorical": ["zap"]}, "categorical column 'zap'"),
        ({"features": ["day"], "categorical": ["day"]}, "takes integer columns"),
        ({"features": ["zap", "zip", "flog"]}, "features 'zap' and 'flog' are not.*'zip' and 'flag'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(PltreeError, match=message):
        resolve_roles(
            pl.Schema({**SCHEMA, "tags": pl.List(pl.String)}), RoleNames(**{"target": "y", **options})
        )
