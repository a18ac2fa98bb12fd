"""A stored result in words and tables, and as an HTML page."""
