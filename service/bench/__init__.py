"""`pilotage bench`: how fast this computer navigates, on each of its back ends."""
