"""This package takes scheduled kernels to any GPU emitter, and finds what they need of a device."""
