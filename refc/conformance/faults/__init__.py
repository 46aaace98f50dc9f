"""Whether an engine is at fault, where, and the least that shows it."""
