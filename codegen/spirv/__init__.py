"""Emits kernel IR as SPIR-V, for Vulkan and for OpenCL. `refc.spirv` builds the modules."""
