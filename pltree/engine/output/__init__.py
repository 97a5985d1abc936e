"""What the loop has grown, and writing it out as a node table."""
