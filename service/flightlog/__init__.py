"""Flights on disk, flights made up, and running the localizer over either."""
