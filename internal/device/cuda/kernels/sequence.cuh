// The functions of package kernel's sequence.go, with a thread for each element.

struct GatesArgs {
  View next, state, x, h;
};

KERNEL(gates, GatesArgs, blockThreads, 1) {
  eachElement(p.next, [&](int i, int j) {
    const int jz = j + p.next.cols, jn = jz + p.next.cols;
    const float r = activate(Sigmoid, p.x(i, j) + p.h(i, j)), z = activate(Sigmoid, p.x(i, jz) + p.h(i, jz));
    const float n = exactTanh(p.x(i, jn) + r * p.h(i, jn));
    p.x(i, j) = r;
    p.x(i, jz) = z;
    p.x(i, jn) = n;
    p.next(i, j) = n + z * (p.state(i, j) - n);
  });
}

struct GatesGradArgs {
  View dstate, dnext, state, x, h;
};

KERNEL(gatesGrad, GatesGradArgs, blockThreads, 1) {
  eachElement(p.state, [&](int i, int j) {
    const int jz = j + p.state.cols, jn = jz + p.state.cols;
    const float d = p.dnext(i, j), r = p.x(i, j), z = p.x(i, jz), n = p.x(i, jn);
    const float dn = derive(Tanh, d * (1 - z), n);
    p.dstate(i, j) += d * z;
    p.x(i, j) = p.h(i, j) = derive(Sigmoid, dn * p.h(i, jn), r);
    p.x(i, jz) = p.h(i, jz) = derive(Sigmoid, d * (p.state(i, j) - n), z);
    p.x(i, jn) = dn;
    p.h(i, jn) = dn * r;
  });
}

struct GreatestArgs {
  View dst, winners, src;
  const int *offsets, *rows;  // rows may be null
};

KERNEL(greatest, GreatestArgs, blockThreads, 1) {
  eachElement(p.dst, [&](int i, int j) {
    float top = 0;
    int winner = -1;
    for (int pick = global(p.offsets + i), end = global(p.offsets + i + 1); pick < end; pick++) {
      const int row = p.rows ? global(p.rows + pick) : pick;
      const float x = p.src(row, j);
      if (winner < 0 || x > top || x != x) {
        top = x;
        winner = row;
      }
    }
    p.dst(i, j) = top;
    p.winners(i, j) = __uint_as_float(winner);
  });
}

struct GreatestGradArgs {
  View dx, dy, winners;
};

KERNEL(greatestGrad, GreatestGradArgs, blockThreads, 1) {
  eachElement(p.dy, [&](int i, int j) {
    const int row = __float_as_uint(p.winners(i, j));
    if (row >= 0) p.dx(row, j) += p.dy(i, j);
  });
}
