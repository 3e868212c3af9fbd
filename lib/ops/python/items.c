// Python's subscripts, on nests and on tensors.
#include "lib/ops/define.h"

// A slice is a dict of its bounds.
enum { START, STOP, STEP };

COMPOSITE(python_slice, "builtins::slice(Any start, Any stop, Any step=None) -> Any", .traits = OP_INLINE) {
    Value bounds[] = {Keyword("start", args[START]), Keyword("stop", args[STOP]),
                      Keyword("step", args[STEP])};
    return value_nest(t->arena, VALUE_DICT, bounds, COUNT_OF(bounds));
}

static bool is_slice(Value key) {
    return key.kind == VALUE_DICT && key.count == 3 && same_string(key.items[START].key, "start");
}

static bool is_index(Value key) {
    return is_static_number(key) && dtype_of(key) == SJ_I64;
}

static int64_t position_or(Trace *t, Value index, int64_t count, int64_t otherwise) {
    if (is_none(index)) return otherwise;
    REQUIRE(is_index(index), SJ_ERROR_ARGUMENT, "%s is no position in a list", Describe(index));
    int64_t position = sym_specialize(as_sym(t, index)).integer;
    return position < 0 ? position + count : position;
}

static Value slice_of_nest(Trace *t, Value nest, Value slice) {
    int64_t step = position_or(t, slice.items[STEP], 0, 1);
    REQUIRE(step > 0, SJ_ERROR_UNSUPPORTED, "the step of a slice must be positive");
    int64_t start = position_or(t, slice.items[START], nest.count, 0);
    int64_t stop = position_or(t, slice.items[STOP], nest.count, nest.count);
    Vec(Value) items = {0};
    for (int64_t i = MAX(start, 0); i < MIN(stop, nest.count); i += MIN(step, nest.count))
        PUSH(t->arena, items, nest.items[i]);
    return value_nest(t->arena, nest.kind, items.items, items.count);
}

static Value item_of_nest(Trace *t, Value nest, Value key) {
    if (nest.kind == VALUE_DICT) {
        FOR_EACH (item, nest)
            if (key.kind == VALUE_STRING && same_string(item->key, key.text)) return value_keyed(NULL, *item);
    } else if (is_slice(key)) {
        return slice_of_nest(t, nest, key);
    } else if (is_index(key)) {
        int64_t index = position_or(t, key, nest.count, 0);
        if (index >= 0 && index < nest.count) return nest.items[index];
    }
    fail(SJ_ERROR_ARGUMENT, "there is no item %s in %s", Describe(key), Describe(nest));
}

// What a subscript of a tensor comes to: a view, and the tensors that then index it, if any.
typedef struct Subscript {
    Value view;
    Vec(Value) indices;
} Subscript;

static bool is_ellipsis(Value key) {
    return key.kind == VALUE_NAME && same_string(key.text, "Ellipsis");
}

static Value slice_of_tensor(Trace *t, Value tensor, int dim, Value slice) {
    Value start = value_keyed(NULL, slice.items[START]), stop = value_keyed(NULL, slice.items[STOP]),
          step = slice.items[STEP];
    return Call("aten.slice.Tensor", tensor, dim, start, stop, is_none(step) ? value_int(1) : step);
}

static int dims_taken(Value key) {
    if (is_tensor(key) && dtype_of(key) <= SJ_U8) return rank_of(key);
    return !is_none(key) && !is_ellipsis(key);
}

static Subscript apply_subscript(Trace *t, Value tensor, Value key) {
    Value keys = key.kind == VALUE_TUPLE ? key : Tuple(key);
    int spare = rank_of(tensor), dim = 0, indexed = 0, ellipses = 0;
    FOR_EACH (item, keys) spare -= dims_taken(*item);
    REQUIRE(spare >= 0, SJ_ERROR_SHAPE, "too many indices for %s", Describe(tensor));
    Subscript subscript = {Call("aten.alias", tensor)};
    FOR_EACH (item, keys) {
        if (is_index(*item)) {
            subscript.view = Call("aten.select.int", subscript.view, dim, *item);
            continue;
        }
        if (is_slice(*item)) {
            subscript.view = slice_of_tensor(t, subscript.view, dim, *item);
        } else if (is_none(*item)) {
            subscript.view = Unsqueeze(subscript.view, dim);
        } else if (is_tensor(*item)) {
            for (; indexed < dim; indexed++) PUSH(t->arena, subscript.indices, NONE);
            PUSH(t->arena, subscript.indices, *item);
            indexed += dims_taken(*item);
        } else {
            REQUIRE(is_ellipsis(*item) && !ellipses++, SJ_ERROR_UNSUPPORTED,
                    "a tensor takes integers, slices, None, tensors and one Ellipsis as indices, not %s",
                    Describe(*item));
        }
        dim += is_ellipsis(*item) ? spare : is_none(*item) ? 1 : dims_taken(*item);
    }
    return subscript;
}

static Value index_list(Trace *t, const Subscript *subscript) {
    return value_nest(t->arena, VALUE_LIST, subscript->indices.items, subscript->indices.count);
}

COMPOSITE(getitem, "operator::getitem(Any nest, Any key) -> Any", .traits = OP_INLINE) {
    if (is_nest(args[0])) return item_of_nest(t, args[0], args[1]);
    REQUIRE(is_tensor(args[0]), SJ_ERROR_ARGUMENT, "%s has no items", Describe(args[0]));
    Subscript subscript = apply_subscript(t, args[0], args[1]);
    if (!subscript.indices.count) return subscript.view;
    return Call("aten.index.Tensor", subscript.view, index_list(t, &subscript));
}

COMPOSITE(setitem, "operator::setitem(Tensor(a!) self, Any key, Tensor value) -> ()", .traits = OP_INLINE) {
    Subscript subscript = apply_subscript(t, args[0], args[1]);
    Value value = is_tensor(args[2]) ? args[2] : Full((Dims){0}, args[2], dtype_of(args[0]));
    if (subscript.indices.count)
        Call("aten.index_put_", subscript.view, index_list(t, &subscript), value);
    else
        Assign(subscript.view, value);
    return NONE;
}
