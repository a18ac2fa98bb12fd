"""The tuned numbers of the method, each with its reason."""
