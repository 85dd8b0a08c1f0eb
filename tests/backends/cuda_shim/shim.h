// Runs CUDA kernels on the CPU. A block's threads are coroutines that take turns, each running to its next
// __syncthreads(), in forward or reverse order. Without a needed barrier, one of the orders reads stale memory.
// A warp's lanes meet among themselves, so one warp may be a whole barrier ahead of the next.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#if defined(__SANITIZE_ADDRESS__)
#define __shared__ static  // AddressSanitizer does not guard a named section.
inline void spoil_shared_memory() {}
#else
#define __shared__ static __attribute__((section("shared_memory")))
// A library of kernels that share nothing has no such section.
extern char __start_shared_memory[] __attribute__((weak)), __stop_shared_memory[] __attribute__((weak));
inline void spoil_shared_memory() { memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory); }
#endif

struct Dim3 {
  unsigned x, y, z;
};
static Dim3 threadIdx, blockIdx, blockDim, gridDim;

#define erff __builtin_erff
#define expf __builtin_expf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define log1pf __builtin_log1pf
#define logf __builtin_logf
#define sqrtf __builtin_sqrtf
#define tanhf __builtin_tanhf
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }

namespace shim {

constexpr int kMaxThreads = 1024, kStackBytes = 1 << 15, kForWarp = -1;

// setcontext makes a system call, so it only starts a thread. After that, turns change by jumps.
using Jump = void* [8];

struct Thread {
  Jump resume;
  bool started;
  int barrier;  // The source line where it waits, or kForWarp, or 0 once it has returned.
};
static Thread threads[kMaxThreads];
static char stacks[kMaxThreads][kStackBytes];
static Jump scheduler;
static void (*entry)(void**);
static void** arguments;
static bool reverse;
static void* dynamic_shared;

// Taking turns is most of the work, and AddressSanitizer would make a system call for each jump.
#define UNCHECKED __attribute__((noinline, no_sanitize_address))

UNCHECKED static void jump(Jump to) { __builtin_longjmp(to, 1); }

UNCHECKED static void wait_at(int line) {
  threads[threadIdx.x].barrier = line;
  if (!__builtin_setjmp(threads[threadIdx.x].resume)) jump(scheduler);
}

// A thread serves one block after another.
static void run_thread() {
  for (;; wait_at(0)) entry(arguments);
}

UNCHECKED static void give_turn() {
  if (__builtin_setjmp(scheduler)) return;
  Thread& thread = threads[threadIdx.x];
  if (thread.started) jump(thread.resume);
  thread.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[threadIdx.x], 0, kStackBytes};
  makecontext(&context, run_thread, 0);
  setcontext(&context);
}

// Whether the threads from `first` up to `last` all wait at one place.
UNCHECKED static bool are_together(unsigned first, unsigned last) {
  for (unsigned t = first; t < last; t++)
    if (threads[t].barrier != threads[first].barrier) return false;
  return true;
}

UNCHECKED static bool run_warp(unsigned warp) {
  const unsigned first = 32 * warp, last = min(first + 32, blockDim.x);
  do {
    for (unsigned turn = 0; turn < last - first; turn++) {
      threadIdx.x = reverse ? last - 1 - turn : first + turn;
      give_turn();
    }
    if (!are_together(first, last)) return false;
  } while (threads[first].barrier == kForWarp);
  return true;
}

static bool run_block() {
  const unsigned warps = (blockDim.x + 31) / 32;
  do {
    for (unsigned turn = 0; turn < warps; turn++)
      if (!run_warp(reverse ? warps - 1 - turn : turn)) return false;
    if (!are_together(0, blockDim.x)) return false;
  } while (threads[0].barrier);
  return true;
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** values, std::index_sequence<I...>) {
  kernel(*static_cast<Parameters*>(values[I])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** values) {
  call(kernel, values, std::index_sequence_for<Parameters...>());
}

// NumPy's letter for a type.
template <class T, class Value = std::remove_const_t<std::remove_pointer_t<T>>>
constexpr char kLetter = std::is_same_v<Value, int>             ? 'i'
                         : std::is_same_v<Value, float>         ? 'f'
                         : std::is_same_v<Value, double>        ? 'd'
                         : std::is_same_v<Value, unsigned char> ? 'B'
                                                                : 'V';

template <class... Parameters>
const char* signature(void (*)(Parameters...)) {
  static char text[2 * sizeof...(Parameters) + 1];
  char* next = text;
  ((*next++ = kLetter<Parameters>, *next++ = std::is_pointer_v<Parameters> ? '*' : ' '), ...);
  return text;
}

}  // namespace shim

#define __syncthreads() shim::wait_at(__LINE__)

#define SHIM_EXPORT(kernel)                                                   \
  extern "C" void kernel##_entry(void** values) { shim::call(kernel, values); } \
  extern "C" const char* kernel##_signature() { return shim::signature(kernel); }

extern "C" bool launch(void (*entry)(void**), void** arguments, int blocks, int threads, int shared_bytes, int reverse) {
  shim::entry = entry, shim::arguments = arguments, shim::reverse = reverse, shim::dynamic_shared = malloc(shared_bytes);
  gridDim = {unsigned(blocks), 1, 1};
  blockDim = {unsigned(threads), 1, 1};
  bool is_sound = true;
  for (int turn = 0; turn < blocks && is_sound; turn++) {
    blockIdx.x = reverse ? blocks - 1 - turn : turn;
    spoil_shared_memory();
    memset(shim::dynamic_shared, 0xff, shared_bytes);
    is_sound = shim::run_block();
  }
  if (!is_sound) memset(shim::threads, 0, sizeof(shim::threads));
  free(shim::dynamic_shared);
  return is_sound;
}

#include "instructions.h"
