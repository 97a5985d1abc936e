"""Exact decision trees, grown in polars."""

from pltree.errors import (
    DataError,
    LimitError,
    MissingExtraError,
    ModelFileError,
    OptionError,
    PltreeError,
    PltreeWarning,
    SchemaError,
)
from pltree.io.csv.source import scan_csv
from pltree.learners.bins.learner import fit_bins
from pltree.learners.boosting.learner import GradientBoosting, GradientBoostingRegressor
from pltree.learners.c45.learner import C45
from pltree.learners.c50.learner import C50
from pltree.learners.cart.learner import CART, CARTRegressor
from pltree.learners.chaid.learner import CHAID
from pltree.learners.forest.learner import RandomForest, RandomForestRegressor
from pltree.learners.id3 import CLS, ID3
from pltree.learners.incremental.learner import ID4, ID5R, resume
from pltree.learners.scoring import score_features
from pltree.measures import conditional_entropy, entropy, gain_ratio, gini, information, information_gain
from pltree.models import Ensemble, RuleSet, Tree, import_model, load
from pltree.tuning.cross_predict import cross_predict
from pltree.tuning.fit import fit
from pltree.tuning.fit_pruned import fit_pruned

__all__ = [
    "C45",
    "C50",
    "CART",
    "CHAID",
    "CLS",
    "ID3",
    "ID4",
    "ID5R",
    "CARTRegressor",
    "DataError",
    "Ensemble",
    "GradientBoosting",
    "GradientBoostingRegressor",
    "LimitError",
    "MissingExtraError",
    "ModelFileError",
    "OptionError",
    "PltreeError",
    "PltreeWarning",
    "RandomForest",
    "RandomForestRegressor",
    "RuleSet",
    "SchemaError",
    "Tree",
    "conditional_entropy",
    "cross_predict",
    "entropy",
    "fit",
    "fit_bins",
    "fit_pruned",
    "gain_ratio",
    "gini",
    "import_model",
    "information",
    "information_gain",
    "load",
    "resume",
    "scan_csv",
    "score_features",
]
