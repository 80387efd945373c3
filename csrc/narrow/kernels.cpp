// Compiled once per set of dot-product instructions: its table, under the name KERNELS.
//
// A set that only adds VNNI, BF16 or NEON_DOT to another has only that precision. With EMULATED,
// its instructions are spelled out in plain code, so that any processor can test the rest of it.
#include "narrow/halves.h"
#include "narrow/int8.h"
#include "narrow/tiles.h"
#ifdef BF16
#include "narrow/training.h"
#endif

namespace twogate {

extern const NarrowKernels KERNELS {
  NAME,
#if defined(VNNI)
  {multiply<Vnni>, nullptr, nullptr}, nullptr
#elif defined(BF16)
  {nullptr, multiply<PairedBfloat16>, nullptr}, &training
#elif defined(NEON_DOT)
  {multiply<SignedBytes>, nullptr, nullptr}, nullptr
#elif !X86_BYTES
  {multiply<SignedBytes>, multiply<WidenedBfloat16>, multiply<Float16>}, nullptr
#elif X86_BYTES > 16
  {multiply<WidenedBytes, SignedBytes>, multiply<WidenedBfloat16>, multiply<Float16>}, nullptr
#else
  {multiply<WidenedBytes>, multiply<WidenedBfloat16>, multiply<Float16>}, nullptr
#endif
};

}  // namespace twogate
