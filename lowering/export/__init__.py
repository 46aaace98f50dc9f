"""These passes respell the linalg level as other compilers read it, just before it is printed."""
