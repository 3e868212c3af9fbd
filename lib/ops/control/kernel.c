// The forms in which a loop is compiled. lib/passes/blocks/loops.c makes them, and only lowering reads them.
#include "lib/ops/control/control.h"

static const Type *results_of_turns(Trace *t, const Value *args) {
    Value likes = Joined(graph_result(args[LOOP_BODY].subgraph->owner->graph));
    int carried = 0;
    FOR_EACH (kind, args[LOOP_KINDS]) carried += hint_of(*kind) == LOOP_CARRIED;
    for (int i = 0; i < likes.count; i++) {
        const Sym *row = sym_floor_div(sym_resolve(numel_of(likes.items[i])), as_sym(t, args[LOOP_BLOCK]));
        const Sym *count = sym_mul(as_sym(t, args[LOOP_ROWS]), row);
        if (i >= carried) count = sym_mul(count, as_sym(t, args[LOOP_LENGTH]));
        likes.items[i] = trace_stand_in(t, dtype_of(likes.items[i]), (Dims){1, {count}});
    }
    return host_result_type(t, likes);
}

#define TURNS \
    "(Any body, Any[] operands, int[] kinds, SymInt length, SymInt rows, int block, bool reversed) -> Any"

// The body is a typed graph of primitives with constant sizes, for `block` of the loop's `rows`. It has an
// input for each operand, whose LoopOperand is in `kinds`, and gives what it carries on and then a slice of
// each stack. Operands are contiguous, but for shared ones. The results are flat.
PRIMITIVE(turns, "stepjit::turns" TURNS, .traits = OP_INTERNAL) {
    return results_of_turns(t, args);
}

// The same for one row. The body may fail, and its sizes may be symbolic.
PRIMITIVE(serial_turns, "stepjit::serial_turns" TURNS, .traits = OP_INTERNAL | OP_FALLIBLE) {
    return results_of_turns(t, args);
}

// Likewise, for as long as the first operand, a carried bool, is true. It must end the loop before the stacks
// are full, and their rest stays unwritten.
PRIMITIVE(turns_while, "stepjit::turns_while" TURNS, .traits = OP_INTERNAL | OP_FALLIBLE) {
    return results_of_turns(t, args);
}
