"""IREE's ops and attributes around a program: devices, globals, parameters and hints."""
