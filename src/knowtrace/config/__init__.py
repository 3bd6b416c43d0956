"""The schema of params.yaml, and the options that say where trainings run."""
