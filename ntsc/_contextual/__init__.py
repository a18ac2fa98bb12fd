"""The two contextual tools: effects and networks that depend on each cell's context."""
