"""The three kinds of model: a tree, a rule set and an ensemble of either. How each predicts and is saved."""
