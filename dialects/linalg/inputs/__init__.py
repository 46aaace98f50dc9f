"""linalg on tensors as other compilers print it. `convert-to-linalg` rewrites it as refc's own."""
