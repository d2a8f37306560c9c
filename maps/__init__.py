"""Geodesy, imagery, terrain, the map pack and the synthetic world."""
