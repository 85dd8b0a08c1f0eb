// The instructions that multiply bfloat16 numbers. They are written in assembly, so that one library serves
// processors with and without them. A word holds two terms: the earlier in its upper half, the later in its lower.
#pragma once

#include "../lanes.h"

// vdpbf16ps is specified as two fused multiply-adds, of the upper halves first, with denormal numbers flushed.
struct EmulatedDot {
  static INLINE Part add(Part sum, Words a, Words b) {
    return multiply_add(Part(a << 16), Part(b << 16), multiply_add(Part(a & 0xffff0000u), Part(b & 0xffff0000u), sum));
  }
};

// Older compilers come with assemblers that do not know them.
#if defined(__AVX512F__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_BFLOAT16_INSTRUCTIONS

struct Dot {
  static INLINE Part add(Part sum, Words a, Words b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

// The tests can put a model in the place of this.
#ifndef AMX_IS_MODELLED
struct Amx {
  static INLINE void configure(const void* settings) { asm volatile("ldtilecfg (%0)" : : "r"(settings) : "memory"); }
  static INLINE void release() { asm volatile("tilerelease"); }
  template <int kTile>
  static INLINE void zero() { asm volatile("tilezero %%tmm%c0" : : "i"(kTile)); }
  template <int kTile>
  static INLINE void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static INLINE void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kSum, int kA, int kB>
  static INLINE void add_product() { asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSum), "i"(kA), "i"(kB)); }
};
#endif
#endif
