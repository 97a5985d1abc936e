"""What a tree minimises: the impurity of classes, or the squared error or deviance of a number."""
