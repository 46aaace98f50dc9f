"""Prints kernel IR in a language like C. OpenCL C and CUDA C++ are its dialects."""
