"""Models that leak deliberately, as their authors released them. Only the audit uses them."""
