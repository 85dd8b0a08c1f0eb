// The loop that replays a plan. build.py compiles it, with every other .cpp file here, once for each instruction set.
#include "arguments.h"

// A program is a sequence of these, each followed by `bytes` bytes of the call's fields.
struct Instruction {
  bool (*kernel)(const void* fields, int64_t bytes, Team& team);
  int64_t bytes;
};

static bool run_next(const char*& program, Team& team) {
  Instruction instruction;
  memcpy(&instruction, program, sizeof(instruction));
  program += sizeof(instruction) + instruction.bytes;
  return instruction.kernel(program - instruction.bytes, instruction.bytes, team);
}

// Finds how much temporary memory the threads share, and how much each needs of its own. False if a call is malformed.
EXPORT bool measure(const char* program, int64_t calls, int64_t* shared, int64_t* own) {
  for (int64_t i = 0; i < calls; i++) {
    Team team = {0, 1, nullptr, Scratch(nullptr), Scratch(nullptr)};
    if (!run_next(program, team)) return false;
    if (team.shared.used() > *shared) *shared = team.shared.used();
    if (team.own.used() > *own) *own = team.own.used();
  }
  return true;
}

// Every thread of the team calls this at once.
EXPORT void replay(const char* program, int64_t calls, int64_t times, int64_t thread, int64_t threads, Barrier* barrier,
                   char* shared, char* own) {
#if defined(__SSE2__)
  // A dead neuron's momentum decays into denormal numbers, which many x86 cores handle a hundred times slower.
  unsigned callers_mode = _mm_getcsr();
  _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
  while (times--) {
    const char* next = program;
    for (int64_t i = 0; i < calls; i++) {
      Team team = {thread, threads, barrier, Scratch(shared), Scratch(own)};
      run_next(next, team);
      team.wait();
    }
  }
#if defined(__SSE2__)
  _mm_setcsr(callers_mode);
#endif
}

#if defined(__x86_64__)
EXPORT int supports_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
EXPORT int supports_avx512() { return supports_avx2() && __builtin_cpu_supports("avx512f"); }
#else
EXPORT int supports_avx2() { return 0; }
EXPORT int supports_avx512() { return 0; }
#endif
