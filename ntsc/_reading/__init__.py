"""Row blocks of a matrix, wherever it lives, and their summaries."""
