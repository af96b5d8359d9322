"""Records and responses to accepted text: parse, deduplicate, split, filter and expand."""
