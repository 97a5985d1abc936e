"""CHAID: categories merged and features chosen by chi-square tests."""
