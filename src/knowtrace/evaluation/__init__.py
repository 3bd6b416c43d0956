"""The one evaluator, its metrics, and the leak check."""
