// This declares what a kernel may ask of the emulator's library. Both are compiled after it.
// It includes no header, so that a kernel compiles quickly.

#ifndef INSTRUMENTED
#define UNWATCHED
#elif defined __clang__
#define UNWATCHED __attribute__((disable_sanitizer_instrumentation))
#else
#define UNWATCHED __attribute__((no_sanitize("thread")))
#endif

#pragma GCC visibility push(default)
namespace emulator {

// The bits of a PTX register, whatever its type. A model takes an instruction's operands as an
// array `r` of these, in the order of the text, and writes its results over the first of them.
typedef unsigned long long Word;

template <class To, class From>
UNWATCHED static inline To bits(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// scheduler.cpp
struct Index { unsigned x; };
extern Index thread, block, threads, blocks;
[[noreturn]] void fail(const char* cause);
void barrier(int line);

// shared_memory.cpp. An address in shared memory is an offset in `window`.
extern char window[];
struct Kernel {
    void (*run)(void** parameters);  // one thread
    unsigned dynamic_start;
    unsigned static_span, static_bytes;  // with and without the gaps between arrays
};
void* place_shared(unsigned bytes, unsigned alignment);
unsigned shared_offset(const void* pointer);
void fence_proxy();

// accesses.cpp
enum Access { LOAD, STORE, MATRIX_LOAD };
void note_plain(const void* address, Word bytes, Access, const void* site);
void note_vector(const void* address, unsigned bytes);
void enter(Word call_or_loop), leave(), next_turn();

// warps.cpp
enum Exchange { AT_INDEX, BUTTERFLY, UP, DOWN };
enum Fold { SUM, SIGNED_MIN, SIGNED_MAX, UNSIGNED_MIN, UNSIGNED_MAX, AND, OR, XOR };
Word shuffle(unsigned mask, Word value, Exchange, unsigned operand, unsigned width);
unsigned fold(unsigned mask, unsigned value, Fold);

// copies.cpp
void cp_async(Word to, Word from, unsigned bytes, unsigned bytes_read);
void cp_async_commit();
void cp_async_wait(unsigned groups_left);

// tensor_cores.cpp
enum Factor { f16, bf16, tf32, s8, u8 };
void ldmatrix(Word* r, int line, unsigned matrices, bool transposes);
void mma(Word* r, int line, Factor a, Factor b);
void wgmma(Word* r, int line, Factor a, Factor b, unsigned columns, bool has_a_in_registers);
void wgmma_fence(int line);
void wgmma_commit(int line);
void wgmma_wait(int line, unsigned groups_left);

// scalars.cpp
Word f16_of(Word single), bf16_of(Word single), tf32_of(Word single);
Word single_of_f16(Word half);
Word flushed(Word single);
Word ex2(Word single), lg2(Word single), rcp(Word single), rsqrt(Word single), tanh(Word single);
Word fused(Word a, Word b, Word c);
Word extreme(Word a, Word b, bool is_max, bool keeps_nan);
Word prmt(Word low, Word high, Word selector);

}  // namespace emulator
#pragma GCC visibility pop
