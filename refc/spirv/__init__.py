"""Builds SPIR-V modules. Emitters write kernels with it, and drivers rewrite them on loading."""
