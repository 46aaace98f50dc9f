"""SPIR-V for Vulkan and OpenCL. Only the emitters need the compiler, so drivers use the rest."""
