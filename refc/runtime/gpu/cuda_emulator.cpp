// Runs a grid on one core. It follows cuda_emulator.h, and is compiled once for all kernels.
//
// Each thread runs as far as it can before the next starts. A race between two threads then gives
// a wrong result in one of the two orders.

#undef _FORTIFY_SOURCE  // whose longjmp refuses to change stacks
#define _XOPEN_SOURCE 600
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

namespace emulator {
namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 * 1024 + 320;  // uneven, to spread stacks over the cache's sets
constexpr int AT_END = -1, AT_MMA = -2;           // a barrier is known by its line

// A thread with a stack of its own, which it keeps for every later block and kernel.
struct Fiber {
    void* stack;
    jmp_buf resume;
    int waits_at;
    Fragments* fragments;
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
Context context;
const Kernel* kernel;
void** parameters;
bool is_reversed;

unsigned nth(unsigned position, unsigned count) {
    return is_reversed ? count - 1 - position : position;
}

// swapcontext would make a system call each time.
void wait_at(int place) {
    Fiber& fiber = fibers[context.thread.x];
    fiber.waits_at = place;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void wait_for_warp(Fragments* fragments) {
    fibers[context.thread.x].fragments = fragments;
    wait_at(AT_MMA);
}

void run_forever() {
    for (;;) {
        kernel->run(&context, parameters);
        wait_at(AT_END);
    }
}

void start(Fiber& fiber) {
    ucontext_t fresh;
    if (!fiber.stack && !(fiber.stack = malloc(STACK_BYTES))) {
        context.fault = "there is no memory for a thread's stack";
        return;
    }
    getcontext(&fresh);
    fresh.uc_stack.ss_sp = fiber.stack;
    fresh.uc_stack.ss_size = STACK_BYTES;
    fresh.uc_link = nullptr;
    makecontext(&fresh, run_forever, 0);
    setcontext(&fresh);
}

void advance(unsigned thread) {
    context.thread.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].waits_at) _longjmp(fibers[thread].resume, 1);
    start(fibers[thread]);
}

float from_bits(unsigned bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float from_bf16(unsigned bits) { return from_bits(bits << 16); }

float from_f16(unsigned bits) {
    unsigned moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    return (bits & 0x7c00) == 0x7c00 ? from_bits(moved | 0x7f800000) : from_bits(moved) * 0x1p112f;
}

// The PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type". It leaves the order
// and the rounding of the sums open.
void multiply(Fiber* warp) {
    const char* instruction = warp->fragments->instruction;
    bool is_f16 = strstr(instruction, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 ");
    if (!is_f16 && !strstr(instruction, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 ")) {
        context.fault = "an instruction is not emulated";
        return;
    }
    auto element = [=](const unsigned* pairs, unsigned i) {
        unsigned bits = pairs[i / 2] >> i % 2 * 16 & 0xffff;
        return is_f16 ? from_f16(bits) : from_bf16(bits);
    };
    float a[16][16], b[16][8];
    for (unsigned lane = 0; lane < WARP; lane++) {
        const Fragments& held = *warp[lane].fragments;
        unsigned group = lane / 4, pair = lane % 4 * 2;
        for (unsigned i = 0; i < 8; i++)
            a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = element(held.a, i);
        for (unsigned i = 0; i < 4; i++) b[pair + i % 2 + i / 2 * 8][group] = element(held.b, i);
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            unsigned row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
            double sum = warp[lane].fragments->sums[i];
            for (unsigned k = 0; k < 16; k++) sum += (double)a[row][k] * b[k][column];
            warp[lane].fragments->sums[i] = (float)sum;
        }
    }
}

// As far as a barrier, or the end.
void advance_warp(unsigned first, unsigned lanes) {
    while (!context.fault) {
        unsigned at_mma = 0;
        for (unsigned position = 0; position < lanes; position++) {
            unsigned thread = first + nth(position, lanes);
            advance(thread);
            at_mma += fibers[thread].waits_at == AT_MMA;
        }
        if (at_mma == 0) return;
        if (at_mma == WARP) multiply(fibers + first);
        else context.fault = "only part of a warp came to an mma";
    }
}

void run_block_on_fibers(unsigned threads) {
    unsigned warps = (threads + WARP - 1) / WARP;
    do {
        for (unsigned position = 0; position < warps; position++) {
            unsigned first = nth(position, warps) * WARP;
            advance_warp(first, threads - first < WARP ? threads - first : WARP);
        }
        for (unsigned thread = 1; thread < threads && !context.fault; thread++)
            if (fibers[thread].waits_at != fibers[0].waits_at)
                context.fault = "only part of a block came to a barrier";
    } while (!context.fault && fibers[0].waits_at != AT_END);
    if (context.fault)
        for (Fiber& fiber : fibers) fiber.waits_at = 0;  // so that each starts afresh
}

void run_block(unsigned threads) {
    for (unsigned position = 0; position < threads; position++) {
        context.thread.x = nth(position, threads);
        kernel->run(&context, parameters);
    }
}

}  // namespace

// Gives what went wrong, or null. `cooperates` says that threads may wait for each other.
extern "C" __attribute__((visibility("default"))) const char* launch(
    const Kernel* launched, unsigned blocks, unsigned threads, void** arguments, bool cooperates,
    bool reverses
) {
    if (threads == 0 || threads > MOST_THREADS) return "a block cannot have that many threads";
    kernel = launched, parameters = arguments, is_reversed = reverses;
    context = {{0}, {0}, wait_at, wait_for_warp, nullptr};
    for (unsigned position = 0; position < blocks && !context.fault; position++) {
        context.block.x = nth(position, blocks);
        memset(kernel->shared_start, 0xff, kernel->shared_stop - kernel->shared_start);
        cooperates ? run_block_on_fibers(threads) : run_block(threads);
    }
    return context.fault;
}

}  // namespace emulator
