// The threads that replay one plan together, and their temporary memory.
//
// Threads divide a kernel's outputs, never the terms of one sum, so their number cannot change the bits.
#pragma once

#include "attendance.h"
#include "barrier.h"
#include "lanes.h"

// To learn how much temporary memory is needed, each kernel is first run on none.
class Scratch {
 public:
  explicit Scratch(char* memory) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    T* taken = memory_ ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += divide_up(count * sizeof(T), sizeof(Lanes)) * sizeof(Lanes);
    return taken;
  }
  bool is_empty() const { return !memory_; }
  int64_t used() const { return used_; }

 private:
  char* memory_;
  int64_t used_ = 0;
};

struct Range {
  int64_t first, last;

  int64_t count() const { return last - first; }
};

struct Team {
  int64_t thread, threads;
  Barrier* barrier;
  Scratch shared, local;  // The whole team's, and this thread's alone.
  Attendance* attendance = nullptr;

  bool measuring() const { return local.is_empty(); }

  // This thread's part of 0 ... count - 1. Buffers are laid out by group of samples, so from kernel to kernel a
  // thread mostly finds its part in its own cache.
  Range share(int64_t count) const { return {count * thread / threads, count * (thread + 1) / threads}; }

  // Calls body(outer, Range of inner) for this thread's part of outer x inner.
  template <class Body>
  INLINE void share(int64_t outer, int64_t inner, Body body) const {
    Range range = share(outer * inner);
    for (int64_t at = range.first; at < range.last;) {
      int64_t first = at % inner, last = smaller(inner, first + range.last - at);
      body(at / inner, Range{first, last});
      at += last - first;
    }
  }

  // Calls body(task) for each task that this thread is the first to ask for. A kernel may do so once between barriers.
  template <class Body>
  INLINE void claim(int64_t tasks, Body body) const {
    for (int64_t task = thread; task < tasks; task = threads > 1 ? threads + barrier->claim() : task + 1) body(task);
  }

  void wait() const {
    if (threads > 1) attendance->excuse(barrier->pass(threads));
  }
};
