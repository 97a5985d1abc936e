"""What a tree minimises: the impurity of classes, or the squared error of a number."""
