"""The checks of `pilotage doctor`: one module for each part of an installation."""
