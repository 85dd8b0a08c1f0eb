// Where a team's threads meet after each kernel.
#pragma once

#include <limits.h>
#include <sched.h>
#include <time.h>
#if defined(__linux__)
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "lanes.h"

// Kernels take microseconds and waking a thread takes tens, so a wait begins by spinning. One that lasts means that
// another thread has no core, and then this one sleeps, to leave its own.
struct Barrier {
  static constexpr int kSpins = 200, kYields = 100;

  alignas(64) int32_t arrived;
  int32_t claimed;
  alignas(64) uint32_t round;
  int32_t asleep;

  // Counts from zero again after each meeting.
  int64_t claim() { return __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED); }

  void pass(int64_t threads) {
    uint32_t mine = __atomic_load_n(&round, __ATOMIC_RELAXED);
    if (__atomic_add_fetch(&arrived, 1, __ATOMIC_ACQ_REL) == threads) {
      __atomic_store_n(&arrived, 0, __ATOMIC_RELAXED);
      __atomic_store_n(&claimed, 0, __ATOMIC_RELAXED);
      // Either a sleeper sees the new round, or this thread sees the sleeper.
      __atomic_store_n(&round, mine + 1, __ATOMIC_SEQ_CST);
      if (__atomic_load_n(&asleep, __ATOMIC_SEQ_CST)) wake_all();
      return;
    }
    for (int attempt = 0; attempt < kSpins + kYields; attempt++) {
      if (__atomic_load_n(&round, __ATOMIC_ACQUIRE) != mine) return;
      if (attempt >= kSpins) sched_yield();
#if defined(__SSE2__)
      _mm_pause();
#endif
    }
    __atomic_add_fetch(&asleep, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&round, __ATOMIC_SEQ_CST) == mine) sleep_during(mine);
    __atomic_sub_fetch(&asleep, 1, __ATOMIC_RELAXED);
  }

#if defined(__linux__)
  void sleep_during(uint32_t mine) { syscall(SYS_futex, &round, FUTEX_WAIT_PRIVATE, mine, nullptr, nullptr, 0); }
  void wake_all() { syscall(SYS_futex, &round, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0); }
#else
  void sleep_during(uint32_t) {
    timespec moment = {0, 50'000};
    nanosleep(&moment, nullptr);
  }
  void wake_all() {}
#endif
};
