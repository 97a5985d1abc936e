"""The parts from which the pictures and the page are made."""
