"""From downloaded files to validated answers, folds and the question-skill graph."""
