"""Work outside the main protocol: the audit of published figures, and the KQN paper's analyses."""
