"""One self-contained HTML page about a flight: `report.Report`."""
