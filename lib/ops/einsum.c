// Einstein summation, as matrix products from left to right.
#include <ctype.h>
#include <string.h>

#include "lib/ops/define.h"

// A label is a letter. Those that an ellipsis stands for are 1 for its last dimension, 2 for the one before,
// ...
typedef struct Labelled {
    Value x;
    char labels[SJ_MAX_RANK + 1];
} Labelled;

static void add_label(Labelled *operand, int label) {
    size_t count = strlen(operand->labels);
    REQUIRE(count < SJ_MAX_RANK, SJ_ERROR_UNSUPPORTED, "more than %d dimensions", SJ_MAX_RANK);
    operand->labels[count] = (char)label;
}

// Reads up to a comma, an arrow or the end. Gives the number of letters.
static int read_labels(const char **at, int ellipsis_rank, Labelled *operand) {
    int letters = 0;
    for (bool has_ellipsis = false; **at && !strchr(",-", **at); ++*at) {
        if (strncmp(*at, "...", 3) == 0 && !has_ellipsis) {
            for (int label = ellipsis_rank; label > 0; label--) add_label(operand, label);
            has_ellipsis = true;
            *at += 2;
        } else if (**at != ' ') {
            REQUIRE(isascii(**at) && isalpha(**at), SJ_ERROR_ARGUMENT, "the equation has no label at '%s'",
                    *at);
            add_label(operand, **at);
            letters++;
        }
    }
    return letters;
}

static int dim_of(const Labelled *operand, char label) {
    const char *found = strchr(operand->labels, label);
    return found ? (int)(found - operand->labels) : -1;
}

static void remove_label(Labelled *operand, int dim) {
    memmove(operand->labels + dim, operand->labels + dim + 1, SJ_MAX_RANK - dim);
}

// A label that an operand repeats picks a diagonal.
static void take_diagonals(Trace *t, Labelled *operand) {
    for (int d = 0; operand->labels[d]; d++) {
        char label = operand->labels[d];
        int first = dim_of(operand, label);
        if (first == d) continue;
        REQUIRE(sym_equal(size_of(operand->x, first), size_of(operand->x, d)), SJ_ERROR_SHAPE,
                "'%c' stands for two sizes of %s", label, Describe(operand->x));
        operand->x = Call("aten.diagonal", operand->x, 0, first, d);
        remove_label(operand, d);
        remove_label(operand, first);
        add_label(operand, label);
        d = 0;
    }
}

// Its dimensions in the order of `labels`, with size 1 for those that it lacks. The others are summed away.
static Value arranged(Trace *t, Labelled operand, const char *labels) {
    for (int d = rank_of(operand.x) - 1; d >= 0; d--) {
        if (strchr(labels, operand.labels[d])) continue;
        operand.x = Call("aten.sum.dim_IntList", operand.x, d);
        remove_label(&operand, d);
    }
    Order order = {0};
    for (const char *label = labels; *label; label++) {
        if (dim_of(&operand, *label) < 0) {
            add_label(&operand, *label);
            operand.x = Unsqueeze(operand.x, -1);
        }
        order.at[order.rank++] = dim_of(&operand, *label);
    }
    return permute(t, operand.x, order);
}

// `needed` has the labels of the result and of the later operands.
static Labelled multiply(Trace *t, Labelled a, Labelled b, const char *needed) {
    Labelled result = {0};
    for (const char *label = needed; *label; label++)
        if (dim_of(&result, *label) < 0 && (dim_of(&a, *label) >= 0 || dim_of(&b, *label) >= 0))
            add_label(&result, *label);
    result.x = Mul(arranged(t, a, result.labels), arranged(t, b, result.labels));
    return result;
}

enum { BATCH, ROWS, INNER, COLUMNS, GROUP_COUNT };

// The same, summed over the labels that both have and nothing needs.
static Labelled contract(Trace *t, Labelled a, Labelled b, const char *needed) {
    Labelled groups[GROUP_COUNT] = {0}, all = {0}, result = {0};
    for (const char *label = a.labels; *label; label++) {
        bool is_shared = dim_of(&b, *label) >= 0, is_needed = strchr(needed, *label);
        if (is_shared || is_needed) add_label(&groups[!is_shared ? ROWS : is_needed ? BATCH : INNER], *label);
    }
    for (const char *label = b.labels; *label; label++)
        if (dim_of(&a, *label) < 0 && strchr(needed, *label)) add_label(&groups[COLUMNS], *label);
    for (int g = 0; g < GROUP_COUNT; g++)
        for (const char *label = groups[g].labels; *label; label++) {
            add_label(&all, *label);
            if (g != INNER) add_label(&result, *label);
        }
    if (!groups[INNER].labels[0]) return multiply(t, a, b, needed);
    Value left = arranged(t, a, all.labels), right = arranged(t, b, all.labels);
    Dims sizes = broadcast_dims(t, sizes_of(left), sizes_of(right)), left_sizes = sizes, right_sizes = sizes,
         result_sizes = {0};
    const Sym *one = sym_int(t->symbols, 1), *extents[GROUP_COUNT] = {one, one, one, one};
    for (int g = 0, d = 0; g < GROUP_COUNT; g++)
        for (const char *label = groups[g].labels; *label; label++, d++) {
            extents[g] = sym_mul(extents[g], sizes.at[d]);
            if (g == ROWS) right_sizes.at[d] = one;
            if (g == COLUMNS) left_sizes.at[d] = one;
            if (g != INNER) dims_push(&result_sizes, sizes.at[d]);
        }
    left = Reshape(Expand(left, left_sizes), List(extents[BATCH], extents[ROWS], extents[INNER]));
    right = Reshape(Expand(right, right_sizes), List(extents[BATCH], extents[INNER], extents[COLUMNS]));
    result.x = View(Call("aten.bmm", left, right), result_sizes);
    return result;
}

static int occurrences(const Labelled *operands, int count, int label) {
    int found = 0;
    for (int i = 0; i < count; i++)
        for (const char *own = operands[i].labels; *own; own++) found += *own == label;
    return found;
}

// Without an arrow: the ellipsis, and then the letters that occur once, in alphabetical order.
static Labelled read_result(const char *at, const Labelled *operands, int count) {
    Labelled result = {0};
    int ellipsis_rank = 0;
    while (occurrences(operands, count, ellipsis_rank + 1)) ellipsis_rank++;
    if (strncmp(at, "->", 2) == 0) {
        at += 2;
        read_labels(&at, ellipsis_rank, &result);
    } else {
        while (ellipsis_rank) add_label(&result, ellipsis_rank--);
        for (int label = 'A'; label <= 'z'; label++)
            if (occurrences(operands, count, label) == 1) add_label(&result, label);
    }
    REQUIRE(!*at, SJ_ERROR_ARGUMENT, "the equation should end before '%s'", at);
    for (const char *label = result.labels; *label; label++)
        REQUIRE(occurrences(operands, count, *label) && occurrences(&result, 1, *label) == 1,
                SJ_ERROR_ARGUMENT, "'%c' must occur once in the result, and in an operand", *label);
    return result;
}

COMPOSITE(
    einsum, "aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor",
    .traits = OP_INLINE,
    .examples =
        "'bij,bjk->bik', [x[n,2,4], x[n,4,3]]; 'bqhd,bkhd->bhqk', [x[2,n,2,3], x[2,n,2,3]]; 'ii', [x[n,n]]; "
        "'...ij, ...j', [x[2,n,2,3], x[n,3]]; 'i,j->ji', [x[n], x[2]]; 'ia,ab,bj,k->ij', [x[n,2], x[2,3], "
        "x[3,2], x[2]]; "
        "'iji->j', [x[2,n,2]]; 'ij,ij->i', [x[2,1], x[2,3]]; "
        "! 'ij,jk', [x[2,2], x[3,2]]; ! 'i->j', [x[2]]; ! 'i,i', [x[2]]; ! 'ij', [x[2]]") {
    int count = args[1].count;
    const char *at = args[0].text;
    REQUIRE(count > 0, SJ_ERROR_ARGUMENT, "needs an operand");
    Labelled *operands = NEW_ARRAY(t->arena, Labelled, count);
    for (int i = 0; i < count; i++) {
        REQUIRE(i == 0 || *at == ',', SJ_ERROR_ARGUMENT, "'%s' names fewer than %d operands", args[0].text,
                count);
        at += i > 0;
        const char *ahead = at;
        Value x = operands[i].x = args[1].items[i];
        read_labels(&at, rank_of(x) - read_labels(&ahead, 0, &(Labelled){0}), &operands[i]);
        require_rank(t, x, (int)strlen(operands[i].labels),
                     format(t->arena, "operand %d of '%s'", i, args[0].text));
    }
    Labelled result = read_result(at, operands, count);
    for (int i = 0; i < count; i++) take_diagonals(t, &operands[i]);
    for (int i = 1; i < count; i++) {
        const char *needed = result.labels;
        for (int later = i + 1; later < count; later++)
            needed = format(t->arena, "%s%s", needed, operands[later].labels);
        operands[0] = contract(t, operands[0], operands[i], needed);
    }
    return arranged(t, operands[0], result.labels);
}

// A letter for each of `rank` dimensions that the list does not name.
static const char *labels_without(Trace *t, Value dims, int rank) {
    DimSet left_out = dims.count ? as_dim_set(dims, rank) : 0;
    const char *labels = "";
    for (int d = 0; d < rank; d++)
        if (!dim_in(left_out, d)) labels = format(t->arena, "%s%c", labels, 'a' + d);
    return labels;
}

// nn.Bilinear, and its gradients.
COMPOSITE(trilinear,
          "aten::_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, "
          "int[] sumdim, int unroll_dim=1) -> Tensor",
          .examples = "x[n,2], x[4,2,3], x[n,3], [1,3], [0], [1,2], [2,3]; "
                      "x[3,2], x[3,4], x[3,3], [1,3], [2,3], [1,2], [0]") {
    int rank = rank_of(args[0]) + args[3].count;
    REQUIRE(rank <= SJ_MAX_RANK, SJ_ERROR_SHAPE, "the product would have %d dimensions", rank);
    const char *equation =
        format(t->arena, "%s,%s,%s->%s", labels_without(t, args[3], rank), labels_without(t, args[4], rank),
               labels_without(t, args[5], rank), labels_without(t, args[6], rank));
    return contiguous(t, Call("aten.einsum", equation, List(args[0], args[1], args[2])));
}
