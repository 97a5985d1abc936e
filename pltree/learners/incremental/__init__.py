"""A tree that takes in rows batch by batch: its counts, their update, and the file that holds them."""
