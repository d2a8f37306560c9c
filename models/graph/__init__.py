"""The graph network of ODGNNLoc, which embeds windows of ground for retrieval."""
