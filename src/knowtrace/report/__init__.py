"""Tables and figures, computed from the result files alone."""
