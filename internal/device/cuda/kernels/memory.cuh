// How kernels are declared, and how they reach the GPU's memory.

// The stand-in driver has its own KERNEL and global, which check each launch
// and each access.
#ifdef __CUDACC__
#define KERNEL(name, Args, threads, blocks) \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const Args p)

template <class T>
__device__ T& global(T* address) {
  const bool isGlobal = __isGlobal(address);
  __builtin_assume(isGlobal);
  return *address;
}
#endif

#define INLINE __device__ __forceinline__

// N floats that move in one instruction.
template <int N>
struct alignas(4 * N) Floats {
  float at[N];
};

// A View is a device.Matrix. An absent one has no data.
struct View {
  float* data;
  int rows, cols;
  long long stride;

  INLINE float& operator()(int i, int j) const { return global(data + i * stride + j); }

  template <int N>
  INLINE Floats<N>& floats(int i, int j) const {
    return global((Floats<N>*)(data + i * stride + j));
  }

  // Reports whether every row is made of whole, aligned Floats<4>.
  INLINE bool inQuads() const { return (((unsigned long long)data / 4 | stride | cols) & 3) == 0; }

  INLINE View band(long long first, int n) const { return {data + first * stride, n, cols, stride}; }
};

constexpr int blockThreads = 256;

INLINE int threadRow() { return blockIdx.x * blockDim.y + threadIdx.y; }

// Calls visit(i, j) for this thread's share of the elements of m.
template <class Visit>
INLINE void eachElement(const View& m, Visit visit) {
  const int i = threadRow();
  if (i >= m.rows) return;
  for (int j = blockIdx.y * blockDim.x + threadIdx.x; j < m.cols; j += gridDim.y * blockDim.x) visit(i, j);
}
