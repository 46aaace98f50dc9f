"""This package prints kernel IR in a language like C, such as OpenCL C or CUDA C++."""
