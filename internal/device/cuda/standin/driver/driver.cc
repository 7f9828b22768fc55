// The driver's functions, defined against NVIDIA's cuda.h: it gives them their
// symbols, and the compiler holds them to its signatures.

#include <deque>
#include <memory>
#include <mutex>

#include "machine.h"

#include "language.h"

namespace kernels {
#include "kernels.cu"
}

// A stream's work waits until the host, or another stream, needs it done.
struct Queue {
  CUcontext context;
  std::deque<std::function<void()>> work;
  size_t done = 0;

  size_t end() const { return done + work.size(); }

  void runTo(size_t mark) {
    for (; done < mark; done++, work.pop_front()) {
      working = context;
      if (!machine.fault) work.front()();
    }
  }
};

struct CUstream_st {
  std::shared_ptr<Queue> queue;
};

struct CUevent_st {
  CUcontext context;
  std::shared_ptr<Queue> queue;
  size_t mark;
};

struct CUmod_st {
  std::string ptx;
};

static std::mutex mutex;  // guards everything
static bool initialized;
static thread_local CUcontext current;
static std::map<const char*, size_t, std::greater<>> pinned;
static int64_t pinnedBytes;

#define REQUIRE(condition, result) \
  if (!(condition)) return CUDA_ERROR_##result

#define ENTER                              \
  const std::lock_guard<std::mutex> lock(mutex); \
  REQUIRE(++machine.calls != machine.failingCall, UNKNOWN)

#define ENTER_INITIALIZED \
  ENTER;                  \
  REQUIRE(initialized, NOT_INITIALIZED)

#define ENTER_CONTEXT \
  ENTER_INITIALIZED;  \
  REQUIRE(current, INVALID_CONTEXT)

#define ENTER_STREAM(s) \
  ENTER_CONTEXT;        \
  REQUIRE((s) && (s)->queue->context == current, INVALID_HANDLE)

CUresult cuDriverGetVersion(int* version) {
  ENTER;
  *version = machine.driverVersion;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  switch (error) {
    case CUDA_ERROR_NO_DEVICE: *text = "no CUDA-capable device is detected"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: *text = "an illegal memory access was encountered"; break;
    default: *text = nullptr;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
  ENTER;
  REQUIRE(flags == 0, INVALID_VALUE);
  REQUIRE(machine.gpus > 0, NO_DEVICE);
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  ENTER_INITIALIZED;
  *count = machine.gpus;
  return CUDA_SUCCESS;
}

// A CUdevice need not be the GPU's number, and here it is not.
constexpr CUdevice firstCard = 100;

static bool isCard(CUdevice card) { return card >= firstCard && card < firstCard + machine.gpus; }

CUresult cuDeviceGet(CUdevice* card, int number) {
  ENTER_INITIALIZED;
  REQUIRE(isCard(firstCard + number), INVALID_DEVICE);
  *card = firstCard + number;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice card) {
  ENTER_INITIALIZED;
  REQUIRE(isCard(card), INVALID_DEVICE);
  snprintf(name, room, "stand-in GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice card) {
  ENTER_INITIALIZED;
  REQUIRE(isCard(card), INVALID_DEVICE);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 4; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = machine.major; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 1; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice card) {
  ENTER_INITIALIZED;
  REQUIRE(isCard(card), INVALID_DEVICE);
  *context = &contexts[card - firstCard];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER_INITIALIZED;
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER_CONTEXT;
  *module = new CUmod_st{(const char*)image};
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* f, CUmodule module, const char* name) {
  ENTER_CONTEXT;
  REQUIRE(functions.count(name) && module->ptx.find(".entry " + std::string(name) + "(") != std::string::npos, NOT_FOUND);
  *f = &functions[name];
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream, void** params, void** extra) {
  ENTER_STREAM(stream);
  REQUIRE(gridX - 1 < INT32_MAX && gridY - 1 < UINT16_MAX && gridZ - 1 < UINT16_MAX, INVALID_VALUE);
  REQUIRE(blockX * blockY * blockZ - 1 < f->mostThreads && sharedBytes == 0, INVALID_VALUE);
  REQUIRE(!params && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE &&
              *(size_t*)extra[3] == f->argBytes && extra[4] == CU_LAUNCH_PARAM_END,
          INVALID_VALUE);
  machine.launches[current - contexts]++;
  const std::vector<char> args((char*)extra[1], (char*)extra[1] + f->argBytes);
  stream->queue->work.push_back([=] { runGrid(f, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, args.data()); });
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTER_CONTEXT;
  *total = machine.memoryBytes;
  *free = *total - current->usedBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  ENTER_CONTEXT;
  REQUIRE(size > 0, INVALID_VALUE);
  REQUIRE(current->usedBytes + size <= (size_t)machine.memoryBytes, OUT_OF_MEMORY);
  current->usedBytes += size;
  *address = deviceTag + (allocations.size() << offsetBits);
  allocations.push_back({poisoned(size), size, current});
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER_CONTEXT;
  Allocation* a = allocationAt(address);
  REQUIRE(a && a->owner == current && address % (1ull << offsetBits) == 0, INVALID_VALUE);
  current->usedBytes -= a->size;
  free(a->bytes);
  *a = {};
  machine.handles--;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void** host, size_t size) {
  ENTER_CONTEXT;
  REQUIRE(size > 0, INVALID_VALUE);
  REQUIRE(pinnedBytes + size <= (size_t)machine.pinnedBytes, OUT_OF_MEMORY);
  pinnedBytes += size;
  *host = poisoned(size);
  pinned[(char*)*host] = size;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* host) {
  ENTER_CONTEXT;
  REQUIRE(pinned.count((char*)host), INVALID_VALUE);
  pinnedBytes -= pinned[(char*)host];
  pinned.erase((char*)host);
  free(host);
  machine.handles--;
  return CUDA_SUCCESS;
}

// A real driver also copies memory that is not pinned, but makes the host wait.
static bool isPinned(const void* host, size_t size) {
  const auto below = pinned.lower_bound((const char*)host);
  if (below != pinned.end() && (const char*)host + size <= below->first + below->second) return true;
  machine.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  return false;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void* src, size_t size, CUstream stream) {
  ENTER_STREAM(stream);
  stream->queue->work.push_back([=] {
    if (char* to = translate(dst, size, 1); to && isPinned(src, size)) memcpy(to, src, size);
  });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* dst, CUdeviceptr src, size_t size, CUstream stream) {
  ENTER_STREAM(stream);
  stream->queue->work.push_back([=] {
    if (char* from = translate(src, size, 1); from && isPinned(dst, size)) memcpy(dst, from, size);
  });
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER_CONTEXT;
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
  *stream = new CUstream_st{std::make_shared<Queue>(Queue{current, {}})};
  machine.handles++;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER_STREAM(stream);
  delete stream;
  machine.handles--;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER_STREAM(stream);
  stream->queue->runTo(stream->queue->end());
  return CUresult(machine.fault);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER_STREAM(stream);
  REQUIRE(event && event->queue && flags == CU_EVENT_WAIT_DEFAULT, INVALID_VALUE);
  stream->queue->work.push_back([other = event->queue, mark = event->mark] { other->runTo(mark); });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER_CONTEXT;
  REQUIRE(flags == CU_EVENT_DISABLE_TIMING, INVALID_VALUE);
  *event = new CUevent_st{current, nullptr, 0};
  machine.handles++;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER_CONTEXT;
  delete event;
  machine.handles--;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER_STREAM(stream);
  REQUIRE(event && event->context == current, INVALID_HANDLE);
  event->queue = stream->queue;
  event->mark = stream->queue->end();
  return CUDA_SUCCESS;
}
