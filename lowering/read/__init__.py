"""Every form in which a program arrives, turned into the one that the rest of refc sees."""
