"""A population of ordinary cells, on which a policy is judged by its worst results as well as its mean."""
