"""Pictures of a match and of the map, for the report, the live page and `locate`."""
