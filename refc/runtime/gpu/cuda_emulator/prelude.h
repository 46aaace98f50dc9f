// This defines CUDA's built-ins on the CPU. A kernel's source follows it.

namespace emulator {

// A GPU faults on a misaligned access.
template <class Pointer>
UNWATCHED static inline Pointer aligned(const void* address) {
    if ((Word)address % __alignof__(*Pointer())) fail("a vector's address is misaligned");
#ifdef INSTRUMENTED
    note_vector(address, sizeof *Pointer());
#endif
    return (Pointer)address;
}

// An atomic counts as one store.
template <class T>
UNWATCHED static inline T unwatched(const T* address) { return *address; }

struct Call {
    template <class... Types>
    Call(void (*kernel)(Types...), Types... arguments) { kernel(arguments...); }
};

template <class... Types>
UNWATCHED static inline void call(void (*kernel)(Types...), void** parameters) {
    Call{kernel, *(Types*)*parameters++...};  // braces evaluate from left to right
}

template <class T>
static inline T shuffled(Exchange how, unsigned mask, T value, unsigned operand, int width = 32) {
    Word word = 0;
    __builtin_memcpy(&word, &value, sizeof value);
    return bits<T>(shuffle(mask, word, how, operand, width));
}

static inline float extreme_of(float a, float b, bool is_max) {
    return bits<float>((unsigned)extreme(bits<unsigned>(a), bits<unsigned>(b), is_max, false));
}

}  // namespace emulator

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx emulator::thread
#define blockIdx emulator::block
#define blockDim emulator::threads
#define gridDim emulator::blocks
#define __syncthreads() emulator::barrier(__LINE__)
#define __builtin_assume(fact) ((fact) ? (void)0 : emulator::fail("an assumption is false: " #fact))
#define __cvta_generic_to_shared(pointer) ((emulator::Word)emulator::shared_offset(pointer))
#define reinterpret_cast emulator::aligned  // which kernels use only for pointers

#define __shfl_sync(...) emulator::shuffled(emulator::AT_INDEX, __VA_ARGS__)
#define __shfl_xor_sync(...) emulator::shuffled(emulator::BUTTERFLY, __VA_ARGS__)
#define __shfl_up_sync(...) emulator::shuffled(emulator::UP, __VA_ARGS__)
#define __shfl_down_sync(...) emulator::shuffled(emulator::DOWN, __VA_ARGS__)
#define __ballot_sync(mask, holds) \
    emulator::fold(mask, unsigned(bool(holds)) << threadIdx.x % 32, emulator::OR)
#define __any_sync(mask, holds) ((int)emulator::fold(mask, bool(holds), emulator::OR))
#define __all_sync(mask, holds) ((int)emulator::fold(mask, bool(holds), emulator::AND))
static inline void __syncwarp(unsigned mask = ~0u) { emulator::fold(mask, 0, emulator::OR); }

#if __CUDA_ARCH__ >= 800
#define REDUCE(T, name, how)                                     \
    static inline T __reduce_##name##_sync(unsigned mask, T x) { \
        return emulator::fold(mask, x, emulator::how);           \
    }
REDUCE(int, add, SUM) REDUCE(int, min, SIGNED_MIN) REDUCE(int, max, SIGNED_MAX)
REDUCE(unsigned, add, SUM) REDUCE(unsigned, min, UNSIGNED_MIN) REDUCE(unsigned, max, UNSIGNED_MAX)
REDUCE(unsigned, and, AND) REDUCE(unsigned, or, OR) REDUCE(unsigned, xor, XOR)
#endif

// One thread runs at a time, so a plain update is atomic. CUDA has these overloads and no others.
#define ATOMIC(T, name, updated)                                         \
    static inline T atomic##name(T* address, T x) {                      \
        T old = emulator::unwatched(address);                            \
        *emulator::aligned<T*>(address) = updated;                       \
        return old;                                                      \
    }
#define ORDERED_ATOMICS(T)                                                        \
    ATOMIC(T, Min, x < old ? x : old) ATOMIC(T, Max, x > old ? x : old)           \
    ATOMIC(T, And, old & x) ATOMIC(T, Or, old | x) ATOMIC(T, Xor, old ^ x)
#define ATOMICS(T) ORDERED_ATOMICS(T) ATOMIC(T, Add, (emulator::Word)old + x) ATOMIC(T, Exch, x)
ATOMICS(int) ATOMICS(unsigned) ATOMICS(unsigned long long) ORDERED_ATOMICS(long long)
#define __threadfence()
#define __nanosleep(nanoseconds)

#define __float_as_uint emulator::bits<unsigned, float>
#define __uint_as_float emulator::bits<float, unsigned>
#define __float_as_int emulator::bits<int, float>
#define __int_as_float emulator::bits<float, int>
#define __double_as_longlong emulator::bits<long long, double>
#define __longlong_as_double emulator::bits<double, long long>
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __byte_perm(low, high, selector) ((unsigned)emulator::prmt(low, high, (selector) & 0x7777))
#define fmaxf(a, b) emulator::extreme_of(a, b, true)
#define fminf(a, b) emulator::extreme_of(a, b, false)
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

#define FROM_LIBM(T, f)                                                       \
    extern "C" T fabs##f(T), ceil##f(T), floor##f(T), rint##f(T), sqrt##f(T), \
        copysign##f(T, T), fma##f(T, T, T);
FROM_LIBM(float, f)
FROM_LIBM(double, )

// This follows the source.
#define EMULATE(kernel, dynamic_start)                                                \
    static void run_thread(void** parameters) { emulator::call(kernel, parameters); } \
    __attribute__((visibility("default"))) emulator::Kernel emulated = {run_thread, dynamic_start};
