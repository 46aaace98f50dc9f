/* Returns whether this processor runs the instruction set whose vectors have so many bytes,
   and has the extensions. On Arm only the operating system knows those, so they are not checked. */

#if defined(__x86_64__) || defined(_M_X64)

#if defined(__GNUC__) || defined(__clang__)
static inline void refc_cpuid(int *words, int leaf, int part) {
  __asm__("cpuid" : "=a"(words[0]), "=b"(words[1]), "=c"(words[2]), "=d"(words[3])
          : "a"(leaf), "c"(part));
}

static inline uint32_t refc_saved_registers(void) {
  uint32_t low, high;
  __asm__ __volatile__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#else
#include <intrin.h>
static inline void refc_cpuid(int *words, int leaf, int part) { __cpuidex(words, leaf, part); }
static inline uint32_t refc_saved_registers(void) { return (uint32_t)_xgetbv(0); }
#endif

static inline int refc_has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

static inline int refc_processor_runs(int64_t vector_bytes, int64_t extensions) {
  const uint32_t fma_movbe_xsave_avx_f16c = 0x38401000, bmi_avx2_bmi2 = 0x128;
  const uint32_t avx512_f_dq_cd_bw_vl = 0xD0030000, ymm = 0x6, zmm = 0xE0;
  int basic[4], extended[4], further[4];
  if (vector_bytes == 16) return 1;
  refc_cpuid(basic, 1, 0);
  if (!refc_has_all((uint32_t)basic[2], fma_movbe_xsave_avx_f16c)) return 0;
  refc_cpuid(extended, 7, 0);
  refc_cpuid(further, 7, 1);
  if (!refc_has_all((uint32_t)extended[2], (uint32_t)extensions)) return 0;
  if (!refc_has_all((uint32_t)further[0], (uint32_t)(extensions >> 32))) return 0;
  uint32_t features = (uint32_t)extended[1], saved = refc_saved_registers();
#ifdef __APPLE__
  saved |= zmm; /* macOS starts to save them when they are first used. */
#endif
  if (!refc_has_all(features, bmi_avx2_bmi2) || !refc_has_all(saved, ymm)) return 0;
  return vector_bytes == 32 ||
         (refc_has_all(features, avx512_f_dq_cd_bw_vl) && refc_has_all(saved, zmm));
}

#else
static inline int refc_processor_runs(int64_t vector_bytes, int64_t extensions) {
  return vector_bytes == 16 && !extensions;
}
#endif
