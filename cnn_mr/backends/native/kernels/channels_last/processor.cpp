// Finds the processor's fastest way to multiply bfloat16 numbers.
#include "bfloat16.h"

#ifdef HAS_BFLOAT16_INSTRUCTIONS
#include <cpuid.h>
#endif

namespace channels_last {

EXPORT int best_for_bfloat16() {
#ifdef HAS_BFLOAT16_INSTRUCTIONS
  unsigned a = 0, b = 0, c = 0, d = 0;
#if defined(__linux__)
  // Linux lets a process use AMX's registers only after it has asked.
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  constexpr unsigned kAmxBfloat16 = 1 << 22, kAmxTile = 1 << 24;
  __get_cpuid_count(7, 0, &a, &b, &c, &d);
  if (d & kAmxBfloat16 && d & kAmxTile && !syscall(SYS_arch_prctl, kRequestPermission, kTileData)) return int(Arithmetic::kAmx);
#endif
  constexpr unsigned kAvx512Bfloat16 = 1 << 5;
  __get_cpuid_count(7, 1, &a, &b, &c, &d);
  if (a & kAvx512Bfloat16) return int(Arithmetic::kDot);
#endif
  return int(Arithmetic::kEmulated);
}

}  // namespace channels_last
