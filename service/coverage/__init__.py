"""Predicts, before flight, where a map will give fixes."""
