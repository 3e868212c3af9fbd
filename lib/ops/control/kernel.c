// The form in which a loop is compiled. lib/passes/blocks/loops.c makes it, and only lowering reads it.
#include "lib/ops/control/control.h"

// The body is a typed graph of primitives with constant sizes, for `block` of the loop's `rows`. It has an
// input for each operand, whose LoopOperand is in `kinds`, and gives what it carries on and then a slice of
// each stack. Operands are contiguous, but for shared ones. The results are flat.
PRIMITIVE(turns,
          "stepjit::turns(Any body, Any[] operands, int[] kinds, SymInt length, SymInt rows, int block, bool "
          "reversed) -> Any",
          .traits = OP_INTERNAL) {
    Value likes = Joined(graph_result(args[LOOP_BODY].subgraph->owner->graph));
    int carried = 0;
    FOR_EACH (kind, args[LOOP_KINDS]) carried += hint_of(*kind) == LOOP_CARRIED;
    for (int i = 0; i < likes.count; i++) {
        const Sym *count = sym_scale(as_sym(t, args[LOOP_ROWS]),
                                     numel_of(likes.items[i])->hint.integer / hint_of(args[LOOP_BLOCK]));
        if (i >= carried) count = sym_mul(count, as_sym(t, args[LOOP_LENGTH]));
        likes.items[i] = trace_stand_in(t, dtype_of(likes.items[i]), (Dims){1, {count}});
    }
    return host_result_type(t, likes);
}
