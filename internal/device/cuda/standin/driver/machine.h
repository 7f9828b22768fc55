// The pretended machine and its memory.

#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr int mostGPUs = 2;

// Package standin has the same struct.
struct Machine {
  int64_t driverVersion = CUDA_VERSION, gpus = mostGPUs, major = 9;
  int64_t memoryBytes = 1 << 30, pinnedBytes = 1 << 30;
  int64_t failingCall = 0;

  int64_t calls = 0, allocations = 0, handles = 0, launches[mostGPUs] = {}, fault = CUDA_SUCCESS;
} machine;

struct CUctx_st {
  int64_t usedBytes = 0;
};

static CUctx_st contexts[mostGPUs];
static CUcontext working;  // whose kernel or copy is running

// A device address is no address of the host's, so using it as one crashes. It
// is an allocation's number and an offset, and numbers are never used again.
constexpr int offsetBits = 36;
constexpr CUdeviceptr deviceTag = 1ull << 62;

struct Allocation {
  char* bytes;
  size_t size;
  CUcontext owner;  // null once freed
};

static std::vector<Allocation> allocations;

static Allocation* allocationAt(CUdeviceptr address) {
  const size_t number = (address - deviceTag) >> offsetBits;
  return number < allocations.size() ? &allocations[number] : nullptr;
}

// Returns where the host keeps the bytes at a device address; null, after
// noting the fault, unless they lie in one allocation of the working GPU's.
static char* translate(CUdeviceptr address, size_t size, size_t alignment) {
  const Allocation* a = allocationAt(address);
  const size_t offset = address & ((1ull << offsetBits) - 1);
  if (!a || a->owner != working || offset + size > a->size) {
    machine.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  } else if (offset % alignment) {
    machine.fault = CUDA_ERROR_MISALIGNED_ADDRESS;
  } else {
    return a->bytes + offset;
  }
  return nullptr;
}

// Returns memory full of NaN, which shows wherever it is read before it is written.
static char* poisoned(size_t size) {
  machine.allocations++;
  machine.handles++;
  return (char*)memset(malloc(size), 0xff, size);
}
