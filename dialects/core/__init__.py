"""What every dialect is built from: types, attributes, the op base, parser and interpreter."""
