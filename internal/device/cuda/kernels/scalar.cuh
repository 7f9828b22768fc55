// Package kernel's scalar functions, rounding for rounding. It explains them.

enum Activation : int { Identity, ReLU, Sigmoid, Tanh };

constexpr float ln2High = 0x1.63p-1f, ln2Low = -0x1.bd0106p-13f;

// Returns e^r - 1 and sets power to 2^k, where x = k·ln 2 + r.
INLINE float reducedExp(float x, float& power) {
  if (x < -87) x = -87;
  if (x > 88) x = 88;
  constexpr float rounder = 0x1.8p23f + 127;
  const float shifted = x * 0x1.715476p0f + rounder, k = shifted - rounder;
  const float r = x - k * ln2High - k * ln2Low;
  const float p = ((((1.f / 5040 * r + 1.f / 720) * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 1.f / 2;
  power = __uint_as_float(__float_as_uint(shifted) << 23);
  return p * (r * r) + r;
}

INLINE float exactExp(float x) {
  float power;
  const float rest = reducedExp(x, power);
  return power * rest + power;
}

INLINE float exactLog1p(float x) {
  float f = x, k = 0;
  if (x > 0.41421f && x <= 0x1.fffffep127f) {
    constexpr unsigned halfRoot2 = 0x3f3504f3;
    const unsigned bits = __float_as_uint(1 + x), e = (bits - halfRoot2) >> 23;
    f = __uint_as_float(bits - (e << 23)) - 1;
    k = e;
  }
  const float s = f / (2 + f), z = s * s;
  const float p = (((2.f / 9 * z + 2.f / 7) * z + 2.f / 5) * z + 2.f / 3) * z + 2;
  return k * ln2High + (p * s + k * ln2Low);
}

INLINE float exactTanh(float x) {
  constexpr unsigned sign = 1u << 31;
  const unsigned bits = __float_as_uint(x);
  float power;
  const float rest = reducedExp(__uint_as_float(bits & ~sign) * 2, power), m = power * rest + (power - 1);
  return __uint_as_float(__float_as_uint(m / (m + 2)) | (bits & sign));
}

INLINE float activate(Activation f, float x) {
  switch (f) {
    case ReLU: return x < 0 ? 0 : x;
    case Sigmoid: return 1 / (1 + exactExp(-x));
    case Tanh: return exactTanh(x);
    default: return x;
  }
}

// Returns dy·f'(x), given y = f(x).
INLINE float derive(Activation f, float dy, float y) {
  switch (f) {
    case ReLU: return y > 0 ? dy : 0;
    case Sigmoid: return dy * (y * (1 - y));
    case Tanh: return dy * (1 - y * y);
    default: return dy;
  }
}

// A LaneTree adds the sums of lanes, which come in rising order, along the
// binary tree. A lane that never comes adds nothing.
struct LaneTree {
  float stack[16];       // at level l, a finished left subtree of 2^l lanes
  unsigned pending = 0;  // the levels in use

  // Takes the sum of a lane that is followed by lane next.
  INLINE void push(float sum, unsigned lane, unsigned next) {
    // The highest bit in which two lanes differ is where they join.
    const int level = 31 - __clz(lane ^ next);
    stack[level] = popBelow(level, sum);
    pending |= 1u << level;
  }

  // Takes the last lane's sum, and returns that of all.
  INLINE float finish(float sum) { return popBelow(16, sum); }

  INLINE float popBelow(int level, float sum) {
    for (; pending & ((1u << level) - 1); pending &= pending - 1) sum += stack[__ffs(pending) - 1];
    return sum;
  }
};
