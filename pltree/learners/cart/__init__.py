"""CART: two-way splits, for classes and for numbers."""
