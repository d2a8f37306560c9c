"""Photos and videos from any drone, with whatever their metadata and logs can tell."""
