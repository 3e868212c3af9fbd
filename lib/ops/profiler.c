// Opaque handles, and the profiler's ranges.
//
// A range is opened and closed by calls, as in PyTorch. Their compositions do nothing but name the nodes in
// between, so decomposition leaves nothing that could stand in the way of fusion.
#include "lib/ops/define.h"

EVALUATE(handle_evaluate) {
    element_store(array_of(result).data, SJ_I64, 0, (Number){hint_of(args[0])});
}

PRIMITIVE(handle, "stepjit::handle(int address) -> Handle", .traits = OP_HOST, .evaluate = handle_evaluate) {
    return graph_new_type(t->graph, TYPE_HANDLE, SJ_I64, &(Dims){0}, &(Dims){0});
}

COMPOSITE(range_enter,
          "profiler::_record_function_enter_new(str name, str? args=None) -> "
          "__torch__.torch.classes.profiler._RecordFunction",
          .traits = OP_EFFECT) {
    Value handle = Call("stepjit.handle", 0);
    PUSH(t->arena, t->open_ranges,
         {type_of(handle)->storage, args[0].text, range_within(t->arena, trace_range(t), args[0].text)});
    return handle;
}

// Ranges need not close in the reverse order of their opening.
COMPOSITE(range_exit,
          "profiler::_record_function_exit._RecordFunction(__torch__.torch.classes.profiler._RecordFunction "
          "_0) -> ()",
          .traits = OP_EFFECT) {
    REQUIRE(is_stored(args[0]) && type_of(args[0])->kind == TYPE_HANDLE, SJ_ERROR_ARGUMENT,
            "expected the handle of a range, got %s", Describe(args[0]));
    int kept = 0;
    for (int i = 0; i < t->open_ranges.count; i++) {
        OpenRange range = t->open_ranges.items[i];
        if (range.handle == type_of(args[0])->storage) continue;
        if (kept < i)
            range.path =
                range_within(t->arena, kept ? t->open_ranges.items[kept - 1].path : NULL, range.name);
        t->open_ranges.items[kept++] = range;
    }
    t->open_ranges.count = kept;
    return NONE;
}

// The spellings of older PyTorch.
COMPOSITE(old_range_enter, "profiler::_record_function_enter(str name, str? args=None) -> Tensor",
          .traits = OP_INLINE | OP_EFFECT) {
    return Call("profiler._record_function_enter_new", args[0], args[1]);
}

COMPOSITE(old_range_exit, "profiler::_record_function_exit(Any _0) -> ()", .traits = OP_INLINE | OP_EFFECT) {
    return Call("profiler._record_function_exit._RecordFunction", args[0]);
}
