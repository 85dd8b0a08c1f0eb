// Runs CUDA kernels on the CPU. A block's threads are coroutines that take turns, each running to its next
// __syncthreads(), in forward or reverse order. Without a needed barrier, one of the orders reads stale memory.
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
#define fmaxf __builtin_fmaxf
#define log1pf __builtin_log1pf
#define logf __builtin_logf
#define sqrtf __builtin_sqrtf
#define tanhf __builtin_tanhf
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }

namespace shim {

constexpr int kMaxThreads = 1024, kStackBytes = 1 << 15;
enum Result { kDone, kDivergentBarrier };

// setcontext makes a system call, so it only starts a thread. After that, turns change by jumps.
using Jump = void* [8];

struct Thread {
  Jump resume;
  bool started;
  int barrier;  // The source line where it waits, or 0 once it has returned.
};
static Thread threads[kMaxThreads];
static char stacks[kMaxThreads][kStackBytes];
static Jump scheduler;
static void (*entry)(void**);
static void** arguments;

__attribute__((noinline)) static void jump(Jump to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void wait_at(int line) {
  threads[threadIdx.x].barrier = line;
  if (!__builtin_setjmp(threads[threadIdx.x].resume)) jump(scheduler);
}

// A thread serves one block after another.
static void run_thread() {
  for (;; wait_at(0)) entry(arguments);
}

__attribute__((noinline)) static void give_turn() {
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

static Result run_block(bool reverse) {
  spoil_shared_memory();
  do {
    for (unsigned turn = 0; turn < blockDim.x; turn++) {
      threadIdx.x = reverse ? blockDim.x - 1 - turn : turn;
      give_turn();
    }
    for (unsigned t = 1; t < blockDim.x; t++)
      if (threads[t].barrier != threads[0].barrier) {
        memset(threads, 0, sizeof(threads));
        return kDivergentBarrier;
      }
  } while (threads[0].barrier);
  return kDone;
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
                                                                : '?';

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

extern "C" int launch(void (*entry)(void**), void** arguments, int blocks, int threads, int reverse) {
  shim::entry = entry;
  shim::arguments = arguments;
  gridDim = {unsigned(blocks), 1, 1};
  blockDim = {unsigned(threads), 1, 1};
  for (int turn = 0; turn < blocks; turn++) {
    blockIdx.x = reverse ? blocks - 1 - turn : turn;
    if (shim::Result result = shim::run_block(reverse)) return result;
  }
  return shim::kDone;
}
