"""From a file or a data frame, as people have it, to plain columns in the order of time."""
