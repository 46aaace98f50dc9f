"""Every dialect is built from these: types, attributes, `Op`, the verifier and the interpreter."""
