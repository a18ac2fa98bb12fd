"""NTNet: its settings, what it learns, its file, and the one route to a prediction."""
