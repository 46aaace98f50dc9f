// Gives CUDA's words a meaning on the CPU. A kernel's source follows this, unchanged.
// It includes no other header, so that a kernel compiles quickly.

namespace emulator {

// What a thread holds for one mma.m16n8k16. `sums` are read, and then replaced.
struct Fragments {
    const char* instruction;
    float sums[4];
    unsigned a[4], b[2];
};

// What a kernel knows of the scheduler in cuda_emulator.cpp.
struct Context {
    struct { unsigned x; } thread, block;
    void (*barrier)(int line);
    void (*mma)(Fragments*);
    const char* fault;
};

// What the scheduler knows of a kernel.
struct Kernel {
    void (*run)(Context*, void** parameters);  // one thread
    char *shared_start, *shared_stop;
};

}  // namespace emulator

#ifdef EMULATED_KERNEL

namespace emulator {

static Context* context;

template <class To, class From>
static inline To bits(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// A GPU faults on a misaligned access. This one goes to spare memory, and the launch then fails.
template <class Pointer>
static inline Pointer aligned(const void* address) {
    alignas(16) static char spare[16];
    if ((__UINTPTR_TYPE__)address % sizeof *Pointer() == 0) return (Pointer)address;
    context->fault = "a vector's address is misaligned";
    return (Pointer)spare;
}

struct Call {
    template <class... Types>
    Call(void (*kernel)(Types...), Types... arguments) { kernel(arguments...); }
};

template <class... Types>
static inline void call(void (*kernel)(Types...), void** parameters) {
    Call{kernel, *(Types*)*parameters++...};  // braces evaluate from left to right
}

}  // namespace emulator

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (emulator::context->thread)
#define blockIdx (emulator::context->block)
#define __syncthreads() emulator::context->barrier(__LINE__)
#define reinterpret_cast emulator::aligned  // which kernels use only for vectors

// Blocks run one at a time. Where the linker marks a section's ends, each starts with rubbish.
#ifdef __ELF__
#define __shared__ static __attribute__((section("shared")))
__attribute__((section("shared"), used)) static char never_empty;
extern "C" __attribute__((visibility("hidden"))) char __start_shared[], __stop_shared[];
#else
#define __shared__ static
static char *__start_shared, *__stop_shared;
#endif

// The only assembly is `asm volatile(...)` of an mma, in a function with these parameters.
#define asm
#define volatile(...)                                                                           \
    emulator::Fragments held = {#__VA_ARGS__, {c0, c1, c2, c3}, {a0, a1, a2, a3}, {b0, b1}};    \
    emulator::context->mma(&held);                                                              \
    c0 = held.sums[0], c1 = held.sums[1], c2 = held.sums[2], c3 = held.sums[3]

#define __float_as_uint emulator::bits<unsigned, float>
#define __uint_as_float emulator::bits<float, unsigned>
#define __double_as_longlong emulator::bits<long long, double>
#define __longlong_as_double emulator::bits<double, long long>
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

#define FROM_LIBM(T, f)                                                  \
    extern "C" T fabs##f(T), ceil##f(T), floor##f(T), rint##f(T), sqrt##f(T), \
        copysign##f(T, T), fma##f(T, T, T);
FROM_LIBM(float, f)
FROM_LIBM(double, )

// This follows the source.
#define EMULATE(kernel)                                                        \
    static void run_thread(emulator::Context* context, void** parameters) {    \
        emulator::context = context;                                           \
        emulator::call(kernel, parameters);                                    \
    }                                                                          \
    __attribute__((visibility("default"))) emulator::Kernel emulated = {       \
        run_thread, __start_shared, __stop_shared};

#endif
