// kernel.MatMul and kernel.SumProducts.

#include "tile.cuh"

struct MatMulArgs {
  View dst, a, b;
  const float* bias;
  Activation activation;
  int accumulate;
};

template <class T>
INLINE void matMul(const MatMulArgs& p) {
  T tile(p.dst);
  if (p.accumulate) tile.load(p.dst);
  tile.multiply(p.a, p.b);
  tile.store(p.dst, p.bias, p.activation);
}

struct Term {
  View x, dy;
  const int* lanes;
};

struct LaneProductsArgs {
  View dst;  // of the first lane; the others' follow it
  const Term* terms;
  int termCount;
  int firstRow;  // of the whole sum, of which dst is a band
};

// Computes each lane's share of SumProducts.
template <class T>
INLINE void laneProducts(const LaneProductsArgs& p) {
  const long long lane = blockIdx.z * gridDim.y + blockIdx.y;
  T tile(p.dst);
  for (int n = 0; n < p.termCount; n++) {
    const Term t = global(p.terms + n);
    const int first = global(t.lanes + lane), rows = global(t.lanes + lane + 1) - first;
    const View x = {t.x.data + p.firstRow, t.x.rows, p.dst.rows, t.x.stride};
    tile.multiply(x.band(first, rows), t.dy.band(first, rows));
  }
  tile.store(p.dst.band(lane * p.dst.rows, p.dst.rows), nullptr, Identity);
}

struct SumLanesArgs {
  View dst, shares;  // shares is what laneProducts stored
  long long lanes;
};

// Returns element (i, j) of the sum of N lanes. Their loads overlap.
template <int N>
INLINE float subtree(const SumLanesArgs& p, long long lane, int i, int j) {
  if constexpr (N == 1) {
    return p.shares.band(lane * p.dst.rows, p.dst.rows)(i, j);
  } else {
    return subtree<N / 2>(p, lane, i, j) + subtree<N / 2>(p, lane + N / 2, i, j);
  }
}

template <int N>
INLINE float sumSubtrees(const SumLanesArgs& p, int i, int j) {
  LaneTree tree;
  int lane = 0;
  for (; lane + N < p.lanes; lane += N) tree.push(subtree<N>(p, lane, i, j), lane, lane + N);
  return tree.finish(subtree<N>(p, lane, i, j));
}

KERNEL(sumLanes, SumLanesArgs, blockThreads, 1) {
  eachElement(p.dst, [&](int i, int j) { p.dst(i, j) = p.lanes < 8 ? sumSubtrees<1>(p, i, j) : sumSubtrees<8>(p, i, j); });
}

// Declares the products for one shape of Tile, with registers few enough for
// that many blocks to share a multiprocessor. Package cuda lists the same.
#define TILING(name, blocks, ...)                                                         \
  constexpr int threads##name = Tile<__VA_ARGS__, false, false>::threads;                 \
  KERNEL(matMul##name, MatMulArgs, threads##name, blocks) {                               \
    matMul<Tile<__VA_ARGS__, false, false>>(p);                                           \
  }                                                                                       \
  KERNEL(matMulTransposed##name, MatMulArgs, threads##name, blocks) {                     \
    matMul<Tile<__VA_ARGS__, false, true>>(p);                                            \
  }                                                                                       \
  KERNEL(laneProducts##name, LaneProductsArgs, threads##name, blocks) {                   \
    laneProducts<Tile<__VA_ARGS__, true, false>>(p);                                      \
  }

TILING(Large, 2, 128, 64, 16, 8, 8)
TILING(Medium, 2, 64, 64, 32, 8, 4)
TILING(Small, 2, 16, 16, 64, 2, 1)
