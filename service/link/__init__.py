"""The MAVLink link to the autopilot. Only `transport` and `owner` touch a port."""
