// The lowering of primitives whose result is stored a part at a time: concatenation, and overwriting.
#include "jit/lower/lower.h"
#include "lib/ops/compose.h"

// Filling only a border takes up to two kernels for each dimension. That is worth compiling for a tensor of
// this many times the target's large size.
enum { WORTH_A_BORDER = 4 };

static void add_part(Lowerer *l, const Node *node, MemRef part, const Expr *value) {
    add_statement(l,
                  (Statement){STATEMENT_STORE, node, part.sizes, part.access, value, .is_concat_part = true});
}

static MemRef narrowed(MemRef memref, int dim, const Sym *start, const Sym *length) {
    memref.access.offset = sym_add(memref.access.offset, sym_mul(start, memref.access.strides.at[dim]));
    memref.sizes.at[dim] = length;
    return memref;
}

const Expr *lower_concatenate(Lowerer *l, const Node *node) {
    int dim = as_dim(node->args.items[1], node->type->sizes.rank);
    Value parts = node->args.items[0], longest = parts.items[0];
    FOR_EACH (part, parts)
        if (size_of(*part, dim)->hint.integer > size_of(longest, dim)->hint.integer) longest = *part;
    MemRef result = result_memref_around(l, node, longest);
    const Sym *start = integer(node, 0);
    FOR_EACH (part, parts) {
        add_part(l, node, narrowed(result, dim, start, size_of(*part, dim)), lowered(l, *part));
        start = sym_add(start, size_of(*part, dim));
    }
    return expr_load(arena_of(l), result.access);
}

// Whether the window is a box within a dense tensor, as an image is within its padding. If so, it gives the
// box's corner, which must be constant.
static bool find_corner(const Type *whole, const MemRef *window, Dims *corner) {
    if (window->sizes.rank != whole->sizes.rank || !strides_are_dense(&whole->sizes, &whole->strides) ||
        !strides_same(&window->sizes, &window->access.strides, &whole->strides))
        return false;
    const Sym *rest = window->access.offset;
    Order order = order_of_strides(&whole->sizes, &whole->strides, 1);
    corner->rank = order.rank;
    for (int i = 0; i < order.rank; i++) {
        int d = order.at[i];
        int64_t stride = sym_is(whole->sizes.at[d], 1) ? 0 : whole->strides.at[d]->hint.integer;
        corner->at[d] = sym_int(rest->table, stride > 0 ? MAX(0, rest->hint.integer / stride) : 0);
        rest = sym_sub(rest, sym_mul(corner->at[d], whole->strides.at[d]));
        if (!sym_known(sym_le(sym_add(corner->at[d], window->sizes.at[d]), whole->sizes.at[d]))) return false;
    }
    return sym_is(rest, 0);
}

// Stores `contents` in a box, and `fill` around it. Each side of the border is a part of its own.
static const Expr *lower_padding(Lowerer *l, const Node *node, const Expr *fill, Value contents,
                                 const Dims *corner) {
    MemRef result = result_memref_around(l, node, contents), box = result;
    bool has_border = result.access.buffer->count->hint.integer * (int64_t)sj_dtype_size(node->type->dtype) >=
                      WORTH_A_BORDER * lowerer_plan(l)->target->large_bytes;
    if (!has_border) add_store(l, node, &result, fill);
    for (int d = 0; d < corner->rank; d++) {
        const Sym *start = corner->at[d], *end = sym_add(start, size_of(contents, d));
        if (has_border) {
            add_part(l, node, narrowed(box, d, integer(node, 0), start), fill);
            add_part(l, node, narrowed(box, d, end, sym_sub(box.sizes.at[d], end)), fill);
        }
        box = narrowed(box, d, start, size_of(contents, d));
    }
    add_statement(l, (Statement){STATEMENT_STORE, node, box.sizes, box.access, lowered(l, contents),
                                 .is_concat_part = has_border});
    return expr_load(arena_of(l), result.access);
}

const Expr *lower_overwrite(Lowerer *l, const Node *node) {
    const Value *args = node->args.items, contents = args[1];
    const Type *type = node->type;
    MemRef window = {{NULL, node_sym(node, args[3])}, sizes_of(contents)};
    FOR_EACH (stride, args[2]) dims_push(&window.access.strides, node_sym(node, *stride));
    const Expr *fill = lowered(l, args[0]);
    Dims corner;
    if (expr_is_invariant(fill) && find_corner(type, &window, &corner))
        return lower_padding(l, node, fill, contents, &corner);

    bool hides_all =
        sym_same(numel_of(contents), strides_span(type->offset->table, &type->sizes, &type->strides));
    MemRef result = hides_all ? result_memref(l, type) : result_memref_from(l, node, args[0]);
    window.access.buffer = result.access.buffer;
    add_store(l, node, &window, lowered(l, contents));
    return expr_load(arena_of(l), result.access);
}
