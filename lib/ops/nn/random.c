// Random distributions and dropout.
#include "lib/ops/define.h"
#include "lib/ops/nn/generator.h"

COMPOSITE(uniform,
          "aten::uniform(Tensor self, float from=0., float to=1., *, Generator? generator=None) -> Tensor",
          .traits = OP_RANDOM | OP_DETACHED | OP_HAS_IN_PLACE) {
    Value unit = draw_uniform(t, sizes_of(args[0]), dtype_of(args[0]));
    return Cast(Add(Mul(unit, Sub(args[2], args[1])), args[1]), dtype_of(args[0]));
}
