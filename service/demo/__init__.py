"""A simulated aircraft for the real daemon to fly in: `pilotage demo`, and the link tests."""
