// This declares what the library's files know of each other. They are compiled as one unit.

#undef _FORTIFY_SOURCE  // whose longjmp refuses to change stacks
#define _XOPEN_SOURCE 600
#define _DARWIN_C_SOURCE  // for dladdr
#include <dlfcn.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace emulator {

constexpr unsigned WARP = 32, WHOLE_WARP = ~0u, MOST_THREADS = 1024;

struct Span {
    Word start, stop;
};

// counters.py says what these are. `work` is a rough measure of the time that emulation took.
struct Counts {
    double wavefronts, ideal_wavefronts;
    double loaded_bytes, loaded_sectors, stored_bytes, stored_sectors;
    double working_threads, working_blocks, work;
};

// kernels.py fills this in.
struct Launch {
    Kernel* kernel;
    void** parameters;
    const Span* buffers;  // which an instrumented kernel may touch
    Counts* counts;       // to add to, or null
    unsigned buffer_count, blocks, first_block, stop_block, threads, dynamic_bytes,
        most_shared_bytes;
    bool is_instrumented;
    bool cooperates;  // whether threads may wait for each other
    bool is_reversed;
};
Launch launched;

// Waits until every lane in `mask` has come, and then calls `act` once for all of them. `act` gets
// each lane's `r`, or null for a lane that takes no part, and the `details` of one of the lanes.
// An instruction that PTX calls aligned gives its line: all 32 lanes must come to that very line.
typedef void Act(Word* const* lanes, const void* details);
void meet(unsigned mask, int line, Act* act, Word* r, const void* details);

// Faults unless these bytes are aligned and lie in the block's shared memory.
char* shared_at(Word offset, unsigned bytes);

// The tensor cores see what threads wrote only after a fence.proxy.async.
void settle_fence();
bool is_fenced(const char* shared, unsigned bytes);

struct Request {
    unsigned lanes;  // a bit for each that takes part
    Access kind;
    bool is_shared;
    unsigned char bytes[WARP];
    Word addresses[WARP];
};
void note(Word address, unsigned bytes, Access, bool is_shared, Word site);
void add_cost(const Request&, double weight, Counts&);
void begin_accesses(), count_requests(), count_working_threads();
bool is_on_stack(Word address);

void poison_shared(), forget_copies(), forget_products();
void check_warpgroups(bool has_ended);

inline float single(Word word) { return bits<float>((unsigned)word); }

}  // namespace emulator
