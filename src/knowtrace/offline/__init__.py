"""Training on a machine that has neither a network nor knowtrace: one file goes out, and records come back."""
