// The operations that work on each element or each row alone.

enum Op : int { Scale, Add, Mul, Divide, Exp, InvSqrt, Activate, Derive };

struct MapArgs {
  View dst, a, b;  // a b that serves every row has a stride of zero
  Op op;
  Activation activation;
  float number;
  int accumulate;
};

INLINE float evaluate(const MapArgs& p, float a, float b) {
  switch (p.op) {
    case Scale: return a * p.number;
    case Add: return a + b;
    case Mul: return a * b;
    case Divide: return a / b;
    case Exp: return exactExp(a);
    case InvSqrt: return 1 / sqrtf(a + p.number);
    case Activate: return activate(p.activation, a);
    default: return derive(p.activation, a, b);
  }
}

KERNEL(map, MapArgs, blockThreads, 1) {
  eachElement(p.dst, [&](int i, int j) {
    const float v = evaluate(p, p.a(i, j), p.b.data ? p.b(i, p.b.cols == 1 ? 0 : j) : 0);
    p.dst(i, j) = p.accumulate ? p.dst(i, j) + v : v;
  });
}

struct DotArgs {
  View dst, a, b;
};

// A warp takes a row, and each of its threads one of kernel.Dot's 32 sums.
KERNEL(dot, DotArgs, blockThreads, 1) {
  const int i = threadRow();
  float sum = 0;
  if (i < p.dst.rows) {
    for (int j = threadIdx.x; j < p.a.cols; j += 32) sum += p.a(i, j) * p.b(i, j);
  }
  for (int half = 16; half > 0; half /= 2) sum += __shfl_down_sync(~0u, sum, half);
  if (i < p.dst.rows && threadIdx.x == 0) p.dst(i, 0) = sum;
}

struct DropMaskArgs {
  View dst;
  const unsigned* keys;
  unsigned threshold;
  float keep;
};

KERNEL(dropMask, DropMaskArgs, blockThreads, 1) {
  eachElement(p.dst, [&](int i, int j) {
    unsigned x = global(p.keys + i) + j * 0x9e3779b9u;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    p.dst(i, j) = (x ^ x >> 16) < p.threshold ? 0 : p.keep;
  });
}

enum Loss : long long { Logistic, Softmax, Squared, Pairwise };

struct LossArgs {
  View losses, grad, scores, targets;
  Loss kind;
};

INLINE float softmax(const View& dz, const View& z, int i, int label, float weight) {
  float top = z(i, 0), sum = 0;
  for (int j = 0; j < z.cols; j++) {
    if (z(i, j) > top) top = z(i, j);
  }
  for (int j = 0; j < z.cols; j++) sum += dz(i, j) = exactExp(z(i, j) - top);
  for (int j = 0; j < z.cols; j++) {
    const float share = dz(i, j) / sum;
    dz(i, j) = (j == label ? share - 1 : share) * weight;
  }
  return exactLog1p(sum - 1) + (top - z(i, label));
}

INLINE void pairwise(const LossArgs& p, int i) {
  const float label = p.targets(i, 0), share = p.targets(i, 2);
  float loss = 0, grad = 0;
  for (int j = i - int(p.targets(i, 3)); j < i + int(p.targets(i, 4)); j++) {
    const float lead = p.scores(i, 0) - p.scores(j, 0), weight = p.targets(j, 1);
    if (label > p.targets(j, 0)) {
      loss += (lead > 0 ? exactLog1p(exactExp(-lead)) : exactLog1p(exactExp(lead)) - lead) * weight;
      grad -= activate(Sigmoid, -lead) * weight;
    } else if (label < p.targets(j, 0)) {
      grad += activate(Sigmoid, lead) * weight;
    }
  }
  p.losses(i, 0) = loss * share;
  p.grad(i, 0) = grad * share;
}

KERNEL(loss, LossArgs, blockThreads, 1) {
  eachElement(p.losses, [&](int i, int) {
    if (p.kind == Pairwise) return pairwise(p, i);
    const float z = p.scores(i, 0), label = p.targets(i, 0), weight = p.targets(i, 1);
    float value;
    if (p.kind == Logistic) {
      p.grad(i, 0) = (activate(Sigmoid, z) - label) * weight;
      value = z > 0 ? z * (1 - label) + exactLog1p(exactExp(-z)) : exactLog1p(exactExp(z)) - z * label;
    } else if (p.kind == Softmax) {
      value = softmax(p.grad, p.scores, i, int(label), weight);
    } else {
      p.grad(i, 0) = 2 * (z - label) * weight;
      value = (z - label) * (z - label);
    }
    p.losses(i, 0) = value * weight;
  });
}
