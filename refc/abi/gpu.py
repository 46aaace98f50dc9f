"""What the GPU emitters and the GPU drivers agree on about a kernel's source."""

KERNEL_NAME = "refc_kernel"

# A CUDA kernel that needs more shared memory than this gets all of it dynamically, from its launch.
MOST_STATIC_SHARED_BYTES = 48 << 10

# OpenCL C spells an f32 primitive as `EITHER(x + y, soft_add_f32(x, y))`. The source defines the
# macro as its first argument, unless the driver has defined it and the software routines already.
F32_MACRO = "EITHER"
