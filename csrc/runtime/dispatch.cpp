#include "runtime/dispatch.h"

#if defined(WITH_AVX)
#include <cpuid.h>
#elif defined(WITH_NEON_DOT) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace twogate {

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels;
extern const NarrowKernels baseline_narrow, neon_dot_narrow, avx2_narrow, avx_vnni_narrow,
    avx512_narrow, avx512_vnni_narrow, avx512_bf16_narrow;
extern const NarrowKernels emulated_vnni_narrow, emulated_bf16_narrow;

#ifdef WITH_AVX
namespace {

enum Register { eax, ebx, ecx, edx };

// Asked of the processor itself: __builtin_cpu_supports needs a library that Windows builds lack.
bool has(unsigned leaf, unsigned subleaf, Register in, int bit) {
  unsigned r[4];
  const auto ask = [&](unsigned n) { return __get_cpuid_count(leaf, n, r, r + 1, r + 2, r + 3); };
  if (subleaf && !(ask(0) && r[eax] >= subleaf)) return false;
  return ask(subleaf) && r[in] >> bit & 1;
}

// Whether the operating system saves all of these parts of the registers, as XCR0 numbers them.
bool saves(unsigned parts) {
  if (!has(1, 0, ecx, 27)) return false;  // OSXSAVE
  unsigned low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & parts) == parts;
}

bool has_avx2() {  // with AVX and FMA
  return saves(0x06) && has(1, 0, ecx, 28) && has(1, 0, ecx, 12) && has(7, 0, ebx, 5);
}

[[maybe_unused]] bool has_avx512() {  // F, DQ and VL
#ifdef __APPLE__
  const bool saved = true;  // from their first use on
#else
  const bool saved = saves(0xe6);
#endif
  return saved && has(7, 0, ebx, 16) && has(7, 0, ebx, 17) && has(7, 0, ebx, 31);
}

[[maybe_unused]] bool is_intel() {
  unsigned r[4];
  return __get_cpuid(0, r, r + 1, r + 2, r + 3) && r[ebx] == signature_INTEL_ebx;
}

}  // namespace
#endif

std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> sets{{"baseline", &baseline_kernels, {&baseline_narrow}}};
  [[maybe_unused]] const auto offer = [&](bool supported, const NarrowKernels& narrow) {
    if (supported) sets.back().narrow.push_back(&narrow);
  };
#if defined(WITH_NEON_DOT) && defined(__linux__)
  offer(getauxval(AT_HWCAP) & HWCAP_ASIMDDP, neon_dot_narrow);
#elif defined(WITH_NEON_DOT) && defined(__APPLE__)
  offer(true, neon_dot_narrow);
#elif defined(WITH_AVX)
  if (!has_avx2()) return sets;
  sets.push_back({"avx2", &avx2_kernels, sets.back().narrow});
  offer(has(1, 0, ecx, 29), avx2_narrow);  // F16C
  offer(has(7, 1, eax, 4), avx_vnni_narrow);
#ifdef EMULATE_AVX512
  sets.push_back({"avx512", &avx512_kernels, sets.back().narrow});
#else
  if (!has_avx512()) return sets;
  sets.push_back({"avx512", &avx512_kernels, sets.back().narrow});
  if (!has(7, 0, ebx, 30)) return sets;  // BW
  // Intel's BF16 dot product takes longer than the two multiply-adds that it replaces.
  const bool bf16 = has(7, 1, eax, 5), intel = is_intel();
  offer(bf16 && intel, avx512_bf16_narrow);
  offer(true, avx512_narrow);
  offer(has(7, 0, ecx, 11), avx512_vnni_narrow);
  offer(bf16 && !intel, avx512_bf16_narrow);
#endif
#endif
  return sets;
}

std::vector<const NarrowKernels*> supported_narrow_kernels() {
  std::vector<const NarrowKernels*> all = supported_instruction_sets().back().narrow;
  all.insert(all.end(), {&emulated_vnni_narrow, &emulated_bf16_narrow});
  return all;
}

}  // namespace twogate
