"""Functions of other frameworks, compiled by refc. Each framework is an extra."""
