"""From a source to a `Dataset`: the roles of its columns, and their encoding as small integers."""
