"""Frames from a device, a stream or a file, each with its time on the monotonic clock."""
