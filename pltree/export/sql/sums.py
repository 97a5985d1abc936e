"""A forest or boosted trees as one SQL expression, which adds up a CASE expression for each tree."""

from pltree.export.sql.cases import Cases
from pltree.export.sql.terms import Terms
from pltree.model.ensembles import Combination

_LARGEST_EXPONENT = 300.0  # PostgreSQL fails where a result would be too large or too small for a double.


def sums_sql(model: Combination, terms: Terms, wanted: int | None) -> str:
    """The prediction, or the probability of the class that is `wanted`."""
    trees, is_boosted = [Cases(tree, terms) for tree in model.trees], model.info.traits.is_boosted
    n_classes = 0 if model.info.classes is None else len(model.info.classes)

    def score(k: int) -> str:
        """Score `k` in boosting. In a forest, the mean of the trees' numbers or of class `k`'s shares."""
        if is_boosted:
            own = (tree.sql(tree.model.nodes["prediction"]) for tree in trees[k :: len(model.start)])
            return terms.double(terms.sum([terms.number(model.start[k]), *own]))
        answers = (tree.class_share(k) if n_classes else tree.nodes["prediction"] for tree in model.trees)
        return f"({terms.double(terms.sum(map(Cases.sql, trees, answers)))} / {len(trees)})"

    def exp(exponent: str) -> str:
        most = terms.least([exponent, terms.number(_LARGEST_EXPONENT)])
        return f"EXP({terms.greatest([most, terms.number(-_LARGEST_EXPONENT)])})"

    if not n_classes:
        return exp(score(0)) if model.name == "exp" else score(0)
    has_one_score = is_boosted and len(model.start) == 1  # It is the second class's, and the first has 0.
    if wanted is None:
        scores = [terms.number(0), score(0)][:n_classes] if has_one_score else map(score, range(n_classes))
        return terms.winner(terms.with_tie_breaks(dict(enumerate(scores))), terms.classes(model.info))
    if not is_boosted:
        return score(wanted)
    if not has_one_score:
        odds = [exp(score(k)) for k in range(n_classes)]
        return f"{odds[wanted]} / {terms.sum(odds)}"
    one = terms.number(1)
    return f"{one} / ({one} + {exp(('-' if wanted else '') + score(0))})" if n_classes == 2 else one
