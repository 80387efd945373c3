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

// Not every compiler's __builtin_cpu_supports knows these features. They need no registers beyond
// those of AVX2 or AVX-512 F, for which it has checked that the operating system saves them.
bool has(unsigned leaf, unsigned subleaf, Register in, int bit) {
  unsigned r[4];
  const auto ask = [&](unsigned n) { return __get_cpuid_count(leaf, n, r, r + 1, r + 2, r + 3); };
  if (subleaf && !(ask(0) && r[eax] >= subleaf)) return false;
  return ask(subleaf) && r[in] >> bit & 1;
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
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", &avx2_kernels, sets.back().narrow});
  offer(has(1, 0, ecx, 29), avx2_narrow);  // F16C
  offer(has(7, 1, eax, 4), avx_vnni_narrow);
#ifdef EMULATE_AVX512
  sets.push_back({"avx512", &avx512_kernels, sets.back().narrow});
#else
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl"))
    return sets;
  sets.push_back({"avx512", &avx512_kernels, sets.back().narrow});
  if (!__builtin_cpu_supports("avx512bw")) return sets;
  // Intel's BF16 dot product takes longer than the two multiply-adds that it replaces.
  const bool bf16 = has(7, 1, eax, 5), intel = __builtin_cpu_is("intel");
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
