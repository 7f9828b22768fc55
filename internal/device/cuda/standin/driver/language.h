// As much of CUDA C as the kernels use. Blocks run one after another, and the
// threads of a block take turns from one barrier to the next, each on a stack
// of its own.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>

#define __device__
#define __forceinline__ inline
#define __shared__ static

using std::max;
using std::min;

struct Dim3 {
  unsigned x, y, z;
};

static Dim3 gridDim, blockDim, blockIdx, threadIdx;

static int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
static int __ffs(unsigned x) { return __builtin_ffs(x); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

template <class T>
T& global(T* address) {
  alignas(16) static char nowhere[sizeof(T)];
  char* bytes = translate((CUdeviceptr)address, sizeof(T), alignof(T));
  return *(T*)(bytes ? bytes : nowhere);
}

struct CUfunc_st {
  void (*run)(const void* args);
  size_t argBytes;
  unsigned mostThreads;
};

static std::map<std::string, CUfunc_st> functions;

#define KERNEL(name, Args, threads, blocks)                                                                   \
  static void name(const Args& p);                                                                            \
  static CUfunc_st& name##Entry = functions[#name] = {[](const void* p) { name(*(const Args*)p); }, sizeof(Args), \
                                                      threads};                                               \
  static void name(const Args& p)

struct Fiber {
  jmp_buf resume;
  bool started, finished;
  float offer;  // to a shuffle
  alignas(16) char stack[1 << 16];
};

static Fiber fibers[1024], *fiber;
static jmp_buf scheduler;
static std::function<void()> kernelBody;

static void __syncthreads() {
  if (!_setjmp(fiber->resume)) _longjmp(scheduler, 1);
}

static float __shfl_down_sync(unsigned, float value, int delta) {
  fiber->offer = value;
  __syncthreads();
  if ((fiber - fibers) % 32 + delta < 32) value = fiber[delta].offer;
  __syncthreads();
  return value;
}

static void fiberMain() {
  for (;;) {
    kernelBody();
    fiber->finished = true;
    __syncthreads();
  }
}

// Runs the current fiber to its next barrier or to the kernel's end.
static void __attribute__((noinline)) takeTurn() {
  if (_setjmp(scheduler)) return;
  if (fiber->started) _longjmp(fiber->resume, 1);
  fiber->started = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {fiber->stack, 0, sizeof fiber->stack};
  makecontext(&start, fiberMain, 0);
  setcontext(&start);
}

static void runBlock() {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  // Blocks differ in who goes first, so that a missing barrier shows in one.
  const bool backwards = blockIdx.x % 2;
  for (unsigned finished = 0; finished < threads;) {
    for (unsigned turn = 0; turn < threads; turn++) {
      const unsigned t = backwards ? threads - 1 - turn : turn;
      threadIdx = {t % blockDim.x, t / blockDim.x % blockDim.y, t / blockDim.x / blockDim.y};
      fiber = &fibers[t];
      fiber->finished = false;
      takeTurn();
      finished += fiber->finished;
    }
    if (finished > 0 && finished < threads) {
      machine.fault = CUDA_ERROR_LAUNCH_FAILED;  // some wait at a barrier that the rest never reach
      for (Fiber& f : fibers) f.started = false;
      return;
    }
  }
}

static void runGrid(CUfunction f, Dim3 grid, Dim3 block, const void* args) {
  kernelBody = [=] { f->run(args); };
  gridDim = grid;
  blockDim = block;
  for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++) {
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++) {
      for (blockIdx.x = 0; blockIdx.x < grid.x && !machine.fault; blockIdx.x++) runBlock();
    }
  }
}
