"""Masks: what a source says of them, the tiles that pictures are cut into, and how those are stored and cropped."""
