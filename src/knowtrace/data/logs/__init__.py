"""Users' own logs: from a file or a frame, as people save them, to answers in order."""
