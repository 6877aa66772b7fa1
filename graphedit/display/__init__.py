"""Text, HTML and pictures."""
