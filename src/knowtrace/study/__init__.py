"""Making a study, running it, and gating on its metrics."""
