// The kernels without Python, for sanitizers, other compilers and emulated processors.
//
// check_kernels CASES [WIDEST [NARROW]]: runs generated calls on every instruction set that the
// processor has, from two threads at once. It fails unless the widest of those is WIDEST, and the
// last of its narrow products NARROW.
#include <atomic>
#include <cstdio>
#include <cstring>

#include "interrupts.h"
#include "narrow.h"
#include "runtime/dispatch.h"
#include "runtime/float_mode.h"
#include "trial.h"

namespace {

// QEMU 7 flushes float16's subnormals as it widens them, which processors never do.
bool is_emulated_wrongly(const char* narrow, twogate::Precision precision) {
  int widened = 1;
#ifdef __x86_64__
  const twogate::FloatMode mode(twogate::Subnormals::flushed);
  if (precision == twogate::float16 && std::strcmp(narrow, "avx2") == 0)
    asm volatile("vcvtph2ps %0, %0" : "+x"(widened));
#endif
  return widened == 0;
}

bool passes(int seed) {
  Random random{std::mt19937_64(seed)};
  const Case call(random);
  const Reference expected(call);
  const auto sets = twogate::supported_instruction_sets();
  const char* name = "";
  try {
    for (const twogate::InstructionSet& set : sets) {
      name = set.name;
      Trial<float>(*set.kernels, call, expected, random).run();
      Trial<double>(*set.kernels, call, expected, random).run();
      if (seed % 20 == 0 && !stops(*set.kernels, random)) throw std::runtime_error("it went on");
    }
    for (const twogate::NarrowKernels* narrow : twogate::supported_narrow_kernels()) {
      name = narrow->name;
      const twogate::Kernels& driver = *sets[random.below(sets.size())].kernels;
      for (auto precision : {twogate::int8, twogate::bfloat16, twogate::float16}) {
        if (!narrow->multiply[precision] || is_emulated_wrongly(name, precision)) continue;
        check_product(*narrow, precision, random);
        Trial<float>(driver, call, expected, random).run_narrow(*narrow, precision);
      }
      if (narrow->training) Trial<float>(driver, call, expected, random).run_in_bfloat16(*narrow);
    }
  } catch (const std::runtime_error& error) {
    std::printf("Case %d on %s: %s\n", seed, name, error.what());
    return false;
  }
  return true;
}

}  // namespace

int main(int argument_count, char** arguments) {
  const int cases = argument_count > 1 ? std::stoi(arguments[1]) : 100;
  const twogate::InstructionSet set = twogate::supported_instruction_sets().back();
  const char *const widest = set.name, *const found[] = {widest, set.narrow.back()->name};
  for (int i = 2; i < std::min(argument_count, 4); ++i) {
    if (std::strcmp(found[i - 2], arguments[i]) == 0) continue;
    std::printf("Expected the kernels for %s, and got those for %s.\n", arguments[i], found[i - 2]);
    return 1;
  }
  std::atomic<int> next = 0, failures = 0;
  const auto work = [&] {
    for (int seed; (seed = next++) < cases;) failures += !passes(seed);
  };
  std::thread other(work);
  work();
  other.join();
  std::printf("%d of %d cases pass, on each instruction set up to %s. Narrow products:",
              cases - failures, cases, widest);
  for (const auto* narrow : twogate::supported_narrow_kernels()) std::printf(" %s", narrow->name);
  std::printf("\n");
  return failures != 0;
}
