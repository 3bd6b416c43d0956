"""Training and evaluation put together: one training, and the result file of several."""
