"""Boosting on from an earlier model. Each row gets that model's scores as it is read, as in prediction."""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl
import polars.selectors as cs

from pltree.dataset.derived import Derived, unused_name
from pltree.dataset.roles import Roles
from pltree.edit.start import Earlier
from pltree.errors import DataError, OptionError, first_few, refusal
from pltree.io.source import Source
from pltree.model.ensembles import Sum
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.models import Ensemble


@dataclass(frozen=True)
class EarlierRounds(Earlier):
    model: Sum

    @classmethod
    def of(cls, start: object, combination: type[Sum]) -> "EarlierRounds":
        if not (isinstance(start, Ensemble) and isinstance(start._model, Sum)):
            raise refusal("start", start, "None or a model that gradient boosting has fitted")
        if type(start._model) is not combination:
            raise OptionError(
                "The model to start from has another kind of score: classes, a number or a Poisson rate. "
                "Go on with the learner and the loss that fitted it."
            )
        return cls(start._model)

    def with_scores(self, source: Source, roles: Roles) -> tuple[Source, Roles]:
        """Add the model's scores as columns, which the dataset is to carry."""
        names = tuple(unused_name(f"score{k}", source.schema.names()) for k in range(len(self.model.start)))
        reads, added = (
            [each.name for each in self.model.tested_features],
            pl.Schema(dict.fromkeys(names, pl.Float64)),
        )
        return Derived(source, reads, added, partial(_scores, self.model, names)), replace(
            roles, carried=names
        )

    def trees(self, info: ModelInfo) -> tuple[NodeTable, ...]:
        """The model's trees, as members of an ensemble that has this `info`."""
        old, new = self.model.info.classes, info.classes
        if old is not None and new is not None and old.to_list() != new.to_list():
            raise DataError(
                f"The model to start from has the classes {first_few(old.to_list())}, and these rows have "
                f"{first_few(new.to_list())}. Boosting can go on only with the same classes."
            )
        return tuple(replace(tree, info=self.model.member_info(info)) for tree in self.model.trees)


def _scores(model: Sum, names: tuple[str, ...], rows: pl.DataFrame) -> pl.DataFrame:
    tested = [feature.name for feature in model.tested_features]
    scores = model.scores(rows.select(cs.by_name(tested)) if tested else rows)
    return pl.DataFrame(dict(zip(names, scores, strict=True)))
