// Tells a thread that other work is keeping it from its core.
#pragma once

#include "barrier.h"

// Time that a thread has spent neither computing nor asleep at a barrier, it has spent waiting for a core.
class Attendance {
 public:
  // The thread has been wanted `since` then.
  explicit Attendance(int64_t since) : checked_at_(since), computed_(nanoseconds(CLOCK_THREAD_CPUTIME_ID)) {}

  void excuse(int64_t asleep) { excused_ += asleep; }

  // An interrupt or a slow waking is forgiven. Another process's turn on the core is not.
  bool is_crowded_out(int64_t now) {
    const int64_t passed = now - checked_at_;
    if (passed < kTolerance) return false;  // Asking for a thread's own time takes a system call.
    const int64_t computed = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    missed_ = larger<int64_t>(0, missed_ + passed - (computed - computed_) - excused_ - passed / kForgivenOneIn);
    checked_at_ = now, computed_ = computed, excused_ = 0;
    return missed_ > kTolerance;
  }

 private:
  static constexpr int64_t kTolerance = 1'000'000, kForgivenOneIn = 4;
  int64_t checked_at_, computed_, excused_ = 0, missed_ = 0;
};
