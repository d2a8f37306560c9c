"""Frames in, positions out. Nothing here holds a clock, socket, thread or file."""
