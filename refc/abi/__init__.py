"""What the compiler and the runtime agree on. This package imports neither."""
