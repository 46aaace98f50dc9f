// Checks each access to memory of an instrumented kernel, and gathers them into requests.
//
// A request is what the lanes of a warp ask for in one instruction. Here lanes run one after the
// other, so an instruction is known by its site in the code and by the lane's path to it: the calls
// that it is in, and the turn of each loop.

namespace emulator {
namespace {

constexpr unsigned DEEPEST = 128;
// A warp makes so many between barriers before the rest are estimated.
constexpr size_t MOST_REQUESTS = 1 << 16;

struct {
    Word paths[DEEPEST];
    unsigned depth;
    bool has_worked;
} walkers[MOST_THREADS];

// The C++ compiler may cut a vector into fields. There are two, for `*to = *from`.
struct Vector {
    Word start, bytes, bytes_left;
} vectors[2];

std::unordered_map<Word, Request> requests;
Word gathered, dropped;

Word mixed(Word path, Word step) {
    Word product = (path + step + 1) * 0x9e3779b97f4a7c15;
    return product ^ product >> 29;
}

Word& path() { return walkers[thread.x].paths[walkers[thread.x].depth]; }

bool is_in_a_buffer(Word address, Word bytes) {
    for (const Span* span = launched.buffers; span < launched.buffers + launched.buffer_count;
         span++)
        if (address >= span->start && address < span->stop && bytes <= span->stop - address)
            return true;
    return false;
}

// The emulator's own variables include `threadIdx`, and the references to shared arrays.
bool is_static(Word address) {
    static Word known_pages[64];
    Word page = address / 4096 + 1, &known = known_pages[page % 64];
    Dl_info unused;
    if (known != page && !dladdr((void*)address, &unused)) return false;
    known = page;
    return true;
}

}  // namespace

void enter(Word step) {
    Word inner = mixed(path(), step);
    if (++walkers[thread.x].depth == DEEPEST)
        fail("loops and calls are nested too deeply to count");
    path() = inner;
}

void leave() { walkers[thread.x].depth--; }

void next_turn() { path() = mixed(path(), 0); }

void note(Word address, unsigned bytes, Access kind, bool is_shared, Word site) {
    if (!is_shared && bytes && !is_in_a_buffer(address, bytes))
        fail("an address is outside every buffer");
    if (!launched.counts || !bytes) return;
    launched.counts->work++;
    walkers[thread.x].has_worked = true;
    unsigned lane = thread.x % WARP;
    // A lane that has been here before is in a loop that is not a `for`.
    for (Word key = mixed(path(), 2 * site + is_shared);; key = mixed(key, 0)) {
        if (requests.size() == MOST_REQUESTS && !requests.count(key)) return (void)dropped++;
        Request& request = requests[key];
        if (request.lanes >> lane & 1) continue;
        request.lanes |= 1u << lane, request.kind = kind, request.is_shared = is_shared;
        request.addresses[lane] = address, request.bytes[lane] = bytes;
        return (void)gathered++;
    }
}

void note_vector(const void* address, unsigned bytes) {
    vectors[1] = vectors[0], vectors[0] = {(Word)address, bytes, bytes};
}

void note_plain(const void* pointer, Word bytes, Access kind, const void* site) {
    Word address = (Word)pointer, offset = address - (Word)window;
    bool is_shared = offset < WINDOW_BYTES;
    if (!is_shared && !is_in_a_buffer(address, 1) && (is_on_stack(address) || is_static(address)))
        return;
    for (Vector& vector : vectors) {
        if (!vector.bytes_left || address - vector.start >= vector.bytes) continue;
        bool is_first_field = vector.bytes_left == vector.bytes;
        vector.bytes_left -= std::min(bytes, vector.bytes_left);
        if (!is_first_field) return;
        offset -= address - vector.start, address = vector.start, bytes = vector.bytes;
        break;
    }
    unsigned width = (bytes | 16) & -(bytes | 16);  // no instruction moves more than 16 bytes
    if (address % width) fail("an address is misaligned");
    for (Word at = 0; at < bytes; at += width) {
        if (is_shared) shared_at(offset + at, width);
        note((is_shared ? offset : address) + at, width, kind, is_shared, mixed((Word)site, at));
    }
}

void count_requests() {
    if (requests.empty()) return;
    double weight = double(gathered + dropped) / gathered;
    for (const auto& [key, request] : requests) add_cost(request, weight, *launched.counts);
    requests.clear();
    gathered = dropped = 0;
}

void begin_accesses() {
    for (unsigned number = 0; number < threads.x; number++)
        walkers[number].depth = 0, walkers[number].has_worked = false;
    vectors[0] = vectors[1] = {};
    requests.clear();
    gathered = dropped = 0;
}

void count_working_threads() {
    unsigned working = 0;
    for (unsigned number = 0; number < threads.x; number++) working += walkers[number].has_worked;
    launched.counts->working_threads += working, launched.counts->working_blocks += working > 0;
}

}  // namespace emulator
