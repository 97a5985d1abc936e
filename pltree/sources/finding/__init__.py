"""From a path, folder or glob to the files that it stands for, and their format."""
