// The kernels give the bits of package cpu. They are compiled with contraction
// off, so a product is fused with a sum only where fmaf says so.

#include "memory.cuh"

#include "scalar.cuh"

#include "gather.cuh"
#include "product.cuh"
#include "rows.cuh"
#include "sequence.cuh"
