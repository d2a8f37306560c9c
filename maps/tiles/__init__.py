"""Imagery and elevation from the tile service that a user names, as files to build a map from."""
