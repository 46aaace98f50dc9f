"""This package has IREE's ops and attributes for devices, globals, parameters and hints."""
