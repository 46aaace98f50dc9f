"""What every dialect is built from: types, attributes, the op base, verifier and interpreter."""
