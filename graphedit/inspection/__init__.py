"""Reports on one model or two: statistics, differences, a comparison and JSON."""
