// Runs a grid on one core.
//
// Each thread runs as far as it can before the next starts. A race between two threads then gives
// a wrong result in one of the two orders.

namespace emulator {

Index thread, block, threads, blocks;

namespace {

constexpr size_t STACK_BYTES = 256 * 1024 + 320;  // uneven, to spread stacks over the cache's sets

enum State { READY, AT_MEETING, AT_BARRIER, AT_END };

// A thread with a stack of its own, which it keeps for every later block and kernel.
struct Fiber {
    State state;
    int line;
    unsigned mask;
    Act* act;
    Word* r;
    const void* details;
    bool has_started;
    void* stack;
    jmp_buf resume;
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler, failure;
char fault[256];

unsigned nth(unsigned position, unsigned count) {
    return launched.is_reversed ? count - 1 - position : position;
}

// swapcontext would make a system call each time.
void wait_at(State state, int line) {
    Fiber& fiber = fibers[thread.x];
    fiber.state = state, fiber.line = line;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void run_forever() {
    for (;;) {
        launched.kernel->run(launched.parameters);
        wait_at(AT_END, 0);
    }
}

void start(Fiber& fiber) {
    ucontext_t fresh;
    if (!fiber.stack && !(fiber.stack = malloc(STACK_BYTES)))
        fail("there is no memory for a thread's stack");
    getcontext(&fresh);
    fresh.uc_stack.ss_sp = fiber.stack;
    fresh.uc_stack.ss_size = STACK_BYTES;
    fresh.uc_link = nullptr;
    makecontext(&fresh, run_forever, 0);
    fiber.has_started = true;
    setcontext(&fresh);
}

void advance(unsigned number) {
    thread.x = number;
    if (_setjmp(scheduler)) return;
    if (fibers[number].has_started) _longjmp(fibers[number].resume, 1);
    start(fibers[number]);
}

// Holds the meeting that `host` waits at, if all have come. A shuffle needs no lane that has ended.
bool hold_meeting(Fiber* warp, unsigned count, const Fiber& host) {
    Word* lanes[WARP] = {};
    for (unsigned lane = 0; lane < WARP; lane++) {
        const Fiber& guest = warp[lane];
        bool is_gone = lane >= count || guest.state == AT_END;
        if (!(host.mask >> lane & 1) || (is_gone && !host.line)) continue;
        if (is_gone || guest.state != AT_MEETING) return false;
        if (guest.act != host.act || guest.mask != host.mask || guest.line != host.line)
            return false;
        lanes[lane] = guest.r;
    }
    thread.x = &host - fibers;
    host.act(lanes, host.details);
    for (unsigned lane = 0; lane < count; lane++)
        if (lanes[lane]) warp[lane].state = READY;
    return true;
}

// Runs as far as a barrier, or the end.
void advance_warp(unsigned first, unsigned count) {
    Fiber* warp = fibers + first;
    for (bool has_met = true; has_met;) {
        for (unsigned position = 0; position < count; position++)
            if (unsigned lane = nth(position, count); warp[lane].state == READY)
                advance(first + lane);
        has_met = false;
        for (unsigned lane = 0; lane < count; lane++)
            if (warp[lane].state == AT_MEETING) has_met |= hold_meeting(warp, count, warp[lane]);
    }
    for (thread.x = first; thread.x < first + count; thread.x++)
        if (fibers[thread.x].state == AT_MEETING)
            fail("only part of a warp came to an instruction that needs all of it");
    settle_fence();
    if (launched.counts) count_requests();
}

void run_block_on_fibers() {
    unsigned warps = (threads.x + WARP - 1) / WARP;
    do {
        for (unsigned number = 0; number < threads.x; number++) fibers[number].state = READY;
        for (unsigned position = 0; position < warps; position++) {
            unsigned first = nth(position, warps) * WARP;
            advance_warp(first, std::min(threads.x - first, WARP));
        }
        for (thread.x = 1; thread.x < threads.x; thread.x++)
            if (fibers[thread.x].line != fibers[0].line)
                fail("only part of a block came to a barrier");
        check_warpgroups(fibers[0].state == AT_END);
    } while (fibers[0].state != AT_END);
}

void run_block() {
    poison_shared(), forget_copies(), forget_products();
    if (launched.is_instrumented) {
        begin_accesses(), run_block_on_fibers();
        if (launched.counts) count_working_threads();
        return;
    }
    if (launched.cooperates) return run_block_on_fibers();
    for (unsigned position = 0; position < threads.x; position++) {
        thread.x = nth(position, threads.x);
        launched.kernel->run(launched.parameters);
    }
}

}  // namespace

void fail(const char* cause) {
    snprintf(fault, sizeof fault, "%s (block %u, thread %u)", cause, block.x, thread.x);
    for (Fiber& fiber : fibers) fiber.has_started = false;
    _longjmp(failure, 1);
}

bool is_on_stack(Word address) { return address - (Word)fibers[thread.x].stack < STACK_BYTES; }

void barrier(int line) { wait_at(AT_BARRIER, line); }

void meet(unsigned mask, int line, Act* act, Word* r, const void* details) {
    if (!(mask >> thread.x % WARP & 1)) fail("a lane is missing from its own mask");
    Fiber& fiber = fibers[thread.x];
    fiber.mask = mask, fiber.act = act, fiber.r = r, fiber.details = details;
    wait_at(AT_MEETING, line);
}

// Returns what went wrong, or null.
EXPORTED const char* refc_emulator_launch(const Launch* launch) {
    launched = *launch, threads.x = launch->threads, blocks.x = launch->blocks;
    if (threads.x == 0 || threads.x > MOST_THREADS) return "a block cannot have that many threads";
    if (_setjmp(failure)) return fault;
    unsigned count = launched.stop_block - launched.first_block;
    for (unsigned position = 0; position < count; position++) {
        block.x = launched.first_block + nth(position, count);
        run_block();
    }
    return nullptr;
}

}  // namespace emulator
