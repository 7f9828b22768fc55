// The matrix product of one block. Each element of the result belongs to one
// thread, as one chain of fused multiply-adds in k order.

// An Operand carries slices of one side of a product, Size rows or columns of
// the result by Depth values of k, through registers into shared memory. A
// thread computes Each of those Size. Slices keep their source's layout, in
// which a row runs AlongK or across it.
template <int Size, int Depth, int Each, int Threads, bool AlongK>
struct Operand {
  static constexpr int rows = AlongK ? Size : Depth, cols = AlongK ? Depth : Size;
  static constexpr int pitch = AlongK ? cols + 4 : cols;  // spreads rows over the banks
  static constexpr int quads = rows * cols / 4 / Threads, rowsAtOnce = Threads / (cols / 4);
  static constexpr int run = AlongK ? 1 : Each < 4 ? Each : 4;  // a thread's adjacent elements
  static_assert(quads * rowsAtOnce == rows, "the threads must share a slice evenly");

  struct alignas(16) Slice {
    float at[rows][pitch];
  };

  const float* next;       // this thread's first quad of the next slice
  int rowsLeft, colsLeft;  // of the source, from there on
  long long stride;
  bool inQuads;
  Floats<4> held[quads];

  INLINE Operand(const View& m, int first) : stride(m.stride), inQuads(m.inQuads()) {
    const int i = (AlongK ? first : 0) + quadRow(), j = (AlongK ? 0 : first) + quadCol();
    next = m.data + i * stride + j;
    rowsLeft = m.rows - i;
    colsLeft = m.cols - j;
  }

  static INLINE int quadRow() { return threadIdx.x / (cols / 4); }
  static INLINE int quadCol() { return threadIdx.x % (cols / 4) * 4; }

  // Returns where among Size the thread in the given seat has its nth element.
  static INLINE int place(int seat, int n) { return n / run * (Size / Each * run) + seat * run + n % run; }

  // Starts to load the next slice. What lies outside the source reads as pad.
  INLINE void fetch(float pad) {
    if (inQuads) {
      fetchRuns<4>(pad);
    } else {
      fetchRuns<1>(pad);
    }
    next += AlongK ? Depth : Depth * stride;
    (AlongK ? colsLeft : rowsLeft) -= Depth;
  }

  template <int Run>
  INLINE void fetchRuns(float pad) {
    const float* quad = next;
#pragma unroll
    for (int q = 0; q < quads; q++, quad += rowsAtOnce * stride) {
      held[q] = {{pad, pad, pad, pad}};
#pragma unroll
      for (int j = 0; j < 4; j += Run) {
        if (q * rowsAtOnce < rowsLeft && j < colsLeft) (Floats<Run>&)held[q].at[j] = global((const Floats<Run>*)(quad + j));
      }
    }
  }

  INLINE void stash(Slice& s) const {
#pragma unroll
    for (int q = 0; q < quads; q++) (Floats<4>&)s.at[quadRow() + q * rowsAtOnce][quadCol()] = held[q];
  }

  // Reads a thread's elements for four values of k.
  static INLINE void read(float (&v)[4][Each], const Slice& s, int seat, int k) {
#pragma unroll
    for (int n = 0; n < Each; n += run) {
      if constexpr (AlongK) {
        const Floats<4> f = (const Floats<4>&)s.at[place(seat, n)][k];
#pragma unroll
        for (int d = 0; d < 4; d++) v[d][n] = f.at[d];
      } else {
#pragma unroll
        for (int d = 0; d < 4; d++) {
          const Floats<run> f = (const Floats<run>&)s.at[k + d][place(seat, n)];
#pragma unroll
          for (int r = 0; r < run; r++) v[d][n + r] = f.at[r];
        }
      }
    }
  }
};

// A Tile is Rows by Cols of a result, of which each thread has Down by Across.
template <int Rows, int Cols, int Depth, int Down, int Across, bool TransposeA, bool TransposeB>
struct Tile {
  static constexpr int threads = Rows / Down * (Cols / Across);
  using A = Operand<Rows, Depth, Down, threads, !TransposeA>;
  using B = Operand<Cols, Depth, Across, threads, TransposeB>;

  float sums[Down][Across] = {};
  int top, left;  // of the tile in the result
  int y, x;       // the thread's seat

  INLINE Tile(const View& dst) {
    const int tilesAcross = (dst.cols + Cols - 1) / Cols;
    top = blockIdx.x / tilesAcross * Rows;
    left = blockIdx.x % tilesAcross * Cols;
    // A warp sits 4 by 8, and four neighbours 2 by 2: shared memory serves
    // wide reads twice as fast when neighbours ask for the same address.
    constexpr int warpsAcross = Cols / Across / 8;
    const int warp = threadIdx.x / 32, t = threadIdx.x % 32;
    y = warp / warpsAcross * 4 + ((t >> 1 & 1) | (t >> 3 & 2));
    x = warp % warpsAcross * 8 + ((t & 1) | (t >> 1 & 6));
  }

  INLINE int row(int m) const { return top + A::place(y, m); }
  INLINE int col(int n) const { return left + B::place(x, n); }

  INLINE void load(const View& dst) {
#pragma unroll
    for (int e = 0; e < Down * Across; e++) {
      const int m = e / Across, n = e % Across;
      if (row(m) < dst.rows && col(n) < dst.cols) sums[m][n] = dst(row(m), col(n));
    }
  }

  // Carries the chains on through a·b, given as they are stored.
  INLINE void multiply(const View& a, const View& b) {
    __shared__ typename A::Slice aSlices[2];
    __shared__ typename B::Slice bSlices[2];
    A nextA(a, top);
    B nextB(b, left);
    const int depth = TransposeA ? a.rows : a.cols;
    // Each turn fetches one slice while it multiplies the one before.
    for (int k = 0, side = 0; k < depth + Depth; k += Depth, side ^= 1) {
      if (k < depth) {
        // Past the end the products are -0, which alone leaves every sum as it is.
        nextA.fetch(-0.f);
        nextB.fetch(0.f);
      }
      if (k > 0) multiplySlices(aSlices[side ^ 1], bSlices[side ^ 1]);
      if (k < depth) {
        nextA.stash(aSlices[side]);
        nextB.stash(bSlices[side]);
      }
      __syncthreads();
    }
  }

  INLINE void multiplySlices(const typename A::Slice& aSlice, const typename B::Slice& bSlice) {
#pragma unroll
    for (int k = 0; k < Depth; k += 4) {
      float a[4][Down], b[4][Across];
      A::read(a, aSlice, y, k);
      B::read(b, bSlice, x, k);
#pragma unroll
      for (int d = 0; d < 4; d++) {
#pragma unroll
        for (int m = 0; m < Down; m++) {
#pragma unroll
          for (int n = 0; n < Across; n++) sums[m][n] = fmaf(a[d][m], b[d][n], sums[m][n]);
        }
      }
    }
  }

  // Stores f(sums + bias).
  INLINE void store(const View& dst, const float* bias, Activation f) {
#pragma unroll
    for (int n = 0; n < Across; n++) {
      const float shift = bias && col(n) < dst.cols ? global(bias + col(n)) : -0.f;
#pragma unroll
      for (int m = 0; m < Down; m++) sums[m][n] = activate(f == ReLU ? ReLU : Identity, sums[m][n] + shift);
    }
    if (B::run > 1 && dst.inQuads()) {
      storeRuns<B::run>(dst);
    } else {
      storeRuns<1>(dst);
    }
    // The other activations are too long to unroll, and registers cannot be indexed.
#pragma unroll 1
    for (int e = 0; f > ReLU && e < Down * Across; e++) {
      const int i = row(e / Across), j = col(e % Across);
      if (i < dst.rows && j < dst.cols) dst(i, j) = activate(f, dst(i, j));
    }
  }

  template <int Run>
  INLINE void storeRuns(const View& dst) const {
#pragma unroll
    for (int e = 0; e < Down * Across; e += Run) {
      const int m = e / Across, n = e % Across;
      Floats<Run> v;
#pragma unroll
      for (int r = 0; r < Run; r++) v.at[r] = sums[m][n + r];
      if (row(m) < dst.rows && col(n) < dst.cols) dst.floats<Run>(row(m), col(n)) = v;
    }
  }
};
