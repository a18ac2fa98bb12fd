"""All that depends on the kind of value: molecule counts, continuous markers or binary peaks."""
