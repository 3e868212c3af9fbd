// Collectives as operators. They are host calls with effects, so every variant of a step runs the same ones
// in the same order, and none writes to an input before the last has succeeded.
//
// In a graph each gives a new tensor. Compiled code has one buffer for the operand, the start and the wait,
// so there the evaluations find nothing to copy.
#include "lib/distributed/collectives.h"
#include "lib/ops/define.h"
#include "lib/trace/handles.h"

enum { COLLECTIVE = OP_HOST | OP_EFFECT | OP_FALLIBLE | OP_DETACHED | OP_COLLECTIVE };

static const char *const REDUCTIONS[] = {[SJ_REDUCE_SUM] = "sum",
                                         [SJ_REDUCE_PRODUCT] = "product",
                                         [SJ_REDUCE_MIN] = "min",
                                         [SJ_REDUCE_MAX] = "max"};

static sj_reduction reduction_named(const char *name) {
    for (int i = 0; i < COUNT_OF(REDUCTIONS); i++)
        if (same_string(name, REDUCTIONS[i])) return i;
    fail(SJ_ERROR_ARGUMENT, "the reduction must be sum, product, min or max, not '%s'", name);
}

static const Type *like_operand(Trace *t, Value x) {
    REQUIRE(is_tensor(x), SJ_ERROR_ARGUMENT, "expected a tensor, got %s", Describe(x));
    const Type *own = fresh_tensor(t, dtype_of(x), &type_of(x)->sizes, NULL);
    REQUIRE(strides_same(&own->sizes, &own->strides, &type_of(x)->strides), SJ_ERROR_ARGUMENT,
            "the tensor must be contiguous");
    return own;
}

static const Type *started_type(Trace *t, Value x) {
    const Type **items = NEW_ARRAY(t->arena, const Type *, 2);
    items[0] = like_operand(t, x);
    items[1] = graph_new_type(t->graph, TYPE_HANDLE, SJ_I64, &(Dims){0}, &(Dims){0});
    return NEW(t->arena, Type, TYPE_TUPLE, .count = 2, .items = items);
}

static Array carry_over(Value operand, const Type *result) {
    Array source = array_of(type_of(operand)), destination = array_of(result);
    if (source.data != destination.data) array_copy(&destination, &source);
    return destination;
}

static void start(const Value *args, const Type *result, Collective collective) {
    collective.group = hint_of(args[1]);
    collective.array = carry_over(args[0], result->items[0]);
    collective.memory = real_place(NULL, result->items[0]->storage).memory;
    element_store(array_of(result->items[1]).data, SJ_I64, 0, (Number){collective_start(&collective)});
}

EVALUATE(all_reduce_evaluate) {
    start(args, result, (Collective){.reduction = reduction_named(args[2].text)});
}

PRIMITIVE(all_reduce, "collective::all_reduce(Tensor self, int group, str reduction) -> (Tensor, Handle)",
          .traits = COLLECTIVE | OP_STARTS, .evaluate = all_reduce_evaluate) {
    reduction_named(args[2].text);
    return started_type(t, args[0]);
}

EVALUATE(broadcast_evaluate) {
    start(args, result, (Collective){.is_broadcast = true, .root = (int)hint_of(args[2])});
}

PRIMITIVE(broadcast, "collective::broadcast(Tensor self, int group, int root) -> (Tensor, Handle)",
          .traits = COLLECTIVE | OP_STARTS, .evaluate = broadcast_evaluate) {
    REQUIRE(hint_of(args[2]) >= 0 && hint_of(args[2]) <= INT32_MAX, SJ_ERROR_ARGUMENT, "there is no rank %s",
            Describe(args[2]));
    return started_type(t, args[0]);
}

EVALUATE(wait_evaluate) {
    collective_wait(element_load(array_of(type_of(args[1])).data, SJ_I64, 0).integer);
    carry_over(args[0], result);
}

PRIMITIVE(wait, "collective::wait(Tensor self, Handle work) -> Tensor", .traits = COLLECTIVE,
          .evaluate = wait_evaluate) {
    REQUIRE(is_stored(args[1]) && type_of(args[1])->kind == TYPE_HANDLE, SJ_ERROR_ARGUMENT,
            "expected the handle of a collective, got %s", Describe(args[1]));
    return like_operand(t, args[0]);
}

// Recording

Value start_all_reduce(Trace *t, const sj_communicator *communicator, Value x, sj_reduction reduction) {
    REQUIRE_GIVEN(communicator);
    REQUIRE((unsigned)reduction < COUNT_OF(REDUCTIONS), SJ_ERROR_ARGUMENT, "%d is no reduction", reduction);
    return Call("collective.all_reduce", contiguous(t, x), communicator->group, REDUCTIONS[reduction]);
}

Value start_broadcast(Trace *t, const sj_communicator *communicator, Value x, int root) {
    REQUIRE_GIVEN(communicator);
    return Call("collective.broadcast", contiguous(t, x), communicator->group, root);
}

Value finish(Trace *t, Value started) {
    REQUIRE(is_nest(started) && started.count == 2, SJ_ERROR_ARGUMENT,
            "expected what starting a collective gives, got %s", Describe(started));
    return Call("collective.wait", started.items[0], started.items[1]);
}

sj_value sj_all_reduce_at(sj_site site, sj_communicator *communicator, sj_value x, sj_reduction reduction) {
    RECORDING(site, "all_reduce", POISON);
    return handle_of(t, start_all_reduce(t, communicator, handle_value(t, x), reduction));
}

sj_value sj_broadcast_at(sj_site site, sj_communicator *communicator, sj_value x, int root) {
    RECORDING(site, "broadcast", POISON);
    return handle_of(t, start_broadcast(t, communicator, handle_value(t, x), root));
}

sj_value sj_wait_at(sj_site site, sj_value started) {
    RECORDING(site, "wait", POISON);
    return handle_of(t, finish(t, handle_value(t, started)));
}

// Verifying

// If `value` is item `index` of the result of a collective's start, returns that start; else NULL.
static const Node *start_behind(Value value, int index) {
    if (value.kind != VALUE_NODE || !is_item(value.node)) return NULL;
    const Node *source = value.node->args.items[0].node;
    bool is_start = source->op && source->op->traits & OP_STARTS;
    return is_start && source->type->items[index]->storage == value.node->type->storage ? source : NULL;
}

static void refuse_unfinished(Value value) {
    for (int i = 0; i < value.count; i++) refuse_unfinished(value.items[i]);
    const Node *source = start_behind(value, 0);
    if (!source) return;
    ERROR_PLACE(source->site, source->subject);
    fail(SJ_ERROR_ARGUMENT, "its tensor is only for the wait, which gives the result");
}

void collectives_verify(const Graph *graph) {
    SCRATCH_ARENA(scratch);
    int *waits = NEW_ARRAY(scratch, int, graph->node_count);
    FOR_NODES (node, graph) {
        if (!node->op || (node->op->traits & (OP_COLLECTIVE | OP_STARTS)) != OP_COLLECTIVE) {
            refuse_unfinished(node->args);
            continue;
        }
        ERROR_PLACE(node->site, node->subject);
        const Node *source = start_behind(node->args.items[0], 0);
        REQUIRE(source && source == start_behind(node->args.items[1], 1), SJ_ERROR_ARGUMENT,
                "the tensor and the handle must be those of one collective that this step starts");
        waits[source->id]++;
    }
    FOR_NODES (node, graph) {
        if (!node->op || !(node->op->traits & OP_STARTS)) continue;
        ERROR_PLACE(node->site, node->subject);
        refuse_unfinished(node->args);
        REQUIRE(waits[node->id] == 1, SJ_ERROR_ARGUMENT,
                "the step must wait for it once, but does so %d times", waits[node->id]);
    }
}
