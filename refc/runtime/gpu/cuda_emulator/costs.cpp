// This file counts what one request of a warp costs on a card.

namespace emulator {
namespace {

constexpr unsigned BANKS = 32, BANK_BYTES = 4, SECTOR_BYTES = 32;

// Finds the different units of `size` bytes that some lanes touch, and returns their number.
unsigned units_of(
    const Request& request, unsigned first, unsigned count, unsigned size, Word* units
) {
    Word* stop = units;
    for (unsigned lane = first; lane < first + count; lane++) {
        if (!(request.lanes >> lane & 1)) continue;
        Word start = request.addresses[lane], last = start + request.bytes[lane] - 1;
        for (Word unit = start / size; unit <= last / size; unit++) *stop++ = unit;
    }
    std::sort(units, stop);
    return std::unique(units, stop) - units;
}

bool is_paired(const Request& request, unsigned distance) {
    for (unsigned lane = 0; lane < WARP; lane++) {
        bool are_both_in = request.lanes >> lane & request.lanes >> (lane ^ distance) & 1;
        if (are_both_in && request.addresses[lane] != request.addresses[lane ^ distance])
            return false;
    }
    return true;
}

// Shared memory serves 128 bytes in a wavefront, one word from each bank. So a warp's 8-byte
// accesses are served by halves, and its 16-byte ones by quarters, and only lanes that are served
// together can conflict. Twice as many are, if they load the same addresses in pairs.
void add_wavefronts(const Request& request, double weight, Counts& counts) {
    unsigned bytes = request.bytes[__builtin_ctz(request.lanes)];
    unsigned together = BANKS * BANK_BYTES / std::max(bytes, BANK_BYTES);
    if (together < WARP && request.kind == LOAD && (is_paired(request, 1) || is_paired(request, 2)))
        together *= 2;
    for (unsigned first = 0; first < WARP; first += together) {
        Word words[4 * WARP];
        unsigned count = units_of(request, first, together, BANK_BYTES, words), in_bank[BANKS] = {};
        for (unsigned i = 0; i < count; i++) in_bank[words[i] % BANKS]++;
        counts.wavefronts += weight * *std::max_element(in_bank, in_bank + BANKS);
        counts.ideal_wavefronts += weight * (count > 0);
    }
}

// Lanes that ask for the same bytes waste nothing, so each counts, until the sectors are full.
void add_sectors(const Request& request, double weight, Counts& counts) {
    Word units[2 * WARP];
    unsigned sectors = units_of(request, 0, WARP, SECTOR_BYTES, units), bytes = 0;
    for (unsigned lane = 0; lane < WARP; lane++) bytes += request.bytes[lane];
    bool is_store = request.kind == STORE;
    (is_store ? counts.stored_sectors : counts.loaded_sectors) += weight * sectors;
    (is_store ? counts.stored_bytes : counts.loaded_bytes) +=
        weight * std::min(bytes, sectors * SECTOR_BYTES);
}

}  // namespace

void add_cost(const Request& request, double weight, Counts& counts) {
    (request.is_shared ? add_wavefronts : add_sectors)(request, weight, counts);
}

}  // namespace emulator
