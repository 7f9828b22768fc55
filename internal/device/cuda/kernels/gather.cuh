// kernel.Gather. A thread adds up one element of most rows. A long row, such as
// the gradient of an id that most examples have, would keep the GPU waiting for
// that thread, so gatherLong deals its lanes out over a block.

struct GatherArgs {
  View dst, src;
  const int *offsets, *rows;  // kernel.Picks; each may be null
  const float* weights;
  const int* longRows;  // those that have lanes and over longestShort picks
  const unsigned short* lanes;
  float scale;
  int accumulate;
  long long longestShort;
};

// Returns column j of the sum of picks first to end.
INLINE float sumPicks(const GatherArgs& p, int first, int end, int j) {
  // Loading a batch before adding any of it overlaps the waits for memory.
  constexpr int batch = 4;
  LaneTree tree;
  float sum = 0;
  unsigned lane = 0;
  for (int at = first; at < end; at += batch) {
    float terms[batch];
    unsigned lanes[batch];
#pragma unroll
    for (int n = 0; n < batch; n++) {
      const int pick = min(at + n, end - 1);
      terms[n] = p.src(p.rows ? global(p.rows + pick) : pick, j) * (p.weights ? global(p.weights + pick) : 1);
      lanes[n] = p.lanes ? global(p.lanes + pick) : 0;
    }
#pragma unroll
    for (int n = 0; n < batch; n++) {
      if (at + n == end) break;
      if (at + n > first && lanes[n] != lane) {
        tree.push(sum, lane, lanes[n]);
        sum = 0;
      }
      lane = lanes[n];
      sum += terms[n];
    }
  }
  return tree.finish(sum);
}

INLINE void storeSum(const GatherArgs& p, int i, int j, float sum) {
  p.dst(i, j) = p.accumulate ? sum * p.scale + p.dst(i, j) : sum * p.scale;
}

KERNEL(gather, GatherArgs, blockThreads, 1) {
  eachElement(p.dst, [&](int i, int j) {
    const int first = p.offsets ? global(p.offsets + i) : i, end = p.offsets ? global(p.offsets + i + 1) : i + 1;
    if (!p.longRows || end - first <= p.longestShort) storeSum(p, i, j, sumPicks(p, first, end, j));
  });
}

// Returns the first of picks first to end that is in the given lane or a later one.
INLINE int findLane(const GatherArgs& p, int first, int end, unsigned lane) {
  while (first < end) {
    const int middle = first + (end - first) / 2;
    if (global(p.lanes + middle) < lane) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  return first;
}

constexpr int stripCols = 8, subtreeBits = 6, subtrees = 1 << subtreeBits;

// A block takes strips of one long row, and each threadIdx.y an aligned subtree
// of its lanes. An empty subtree's zero changes nothing, as no sum here is -0.
KERNEL(gatherLong, GatherArgs, stripCols * subtrees, 1) {
  __shared__ float sums[subtrees][stripCols];
  const int x = threadIdx.x, y = threadIdx.y, i = global(p.longRows + blockIdx.x);
  const int rowFirst = global(p.offsets + i), rowEnd = global(p.offsets + i + 1);
  const unsigned lowest = global(p.lanes + rowFirst), highest = global(p.lanes + rowEnd - 1);
  const int height = max(32 - __clz(lowest ^ highest), subtreeBits), shift = height - subtreeBits;
  const unsigned lane = (lowest >> height << height) + (y << shift);
  const int first = findLane(p, rowFirst, rowEnd, lane), end = findLane(p, first, rowEnd, lane + (1 << shift));
  for (int strip = blockIdx.y * stripCols; strip < p.dst.cols; strip += gridDim.y * stripCols) {
    const int j = strip + x;
    sums[y][x] = j < p.dst.cols ? sumPicks(p, first, end, j) : 0;
    for (int step = 1; step < subtrees; step *= 2) {
      __syncthreads();
      if (y % (2 * step) == 0) sums[y][x] += sums[y + step][x];
    }
    if (y == 0 && j < p.dst.cols) storeSum(p, i, j, sums[0][x]);
    __syncthreads();
  }
}
