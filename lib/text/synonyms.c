#include "lib/text/synonyms.h"

#include <string.h>

#include "lib/base/strings.h"

typedef struct Synonym {
    const char *other, *usual;
} Synonym;

const char *usual_name(Arena *arena, const char *function) {
    static const Synonym functions[] = {
        {"math_floor", "math.floor"},
        {"math_ceil", "math.ceil"},
        {"math_trunc", "math.trunc"},
        {"math_sqrt", "math.sqrt"},
        {"torch._sym_sqrt", "math.sqrt"},
        {"abs", "operator.abs"},
        {"float", "torch.sym_float"},
        {"int", "torch.sym_int"},
        {"torch.Tensor.norm", "torch.norm"},
        {"torch.functional.norm", "torch.norm"},
        {"torch.functional.stft", "torch.ops.aten.stft.center"},
        {"torch.ops.aten.view.dtype", "torch.ops.stepjit.view_dtype.default"},
        {"torch.ops.aten.mkldnn_rnn_layer.default", "torch.ops.mkldnn.rnn_layer"},
        {"torch.ops.aten.mkldnn_rnn_layer_backward.default", "torch.ops.mkldnn.rnn_layer_backward"},
    };
    static const Synonym modules[] = {
        {"_operator.", "operator."},
        {"torch._C._nn.", "torch.ops.aten."},
        {"torch._C._linalg.", "torch."},
        {"torch._C._special.", "torch."},
        {"torch._C._fft.", "torch."},
        {"torch._C._VariableFunctions.", "torch."},
        {"torch._VF.", "torch."},
        {"torch._C.TensorBase.", "torch.Tensor."},
        {"torch._tensor.", "torch.Tensor."},
        {"torch.functional.", "torch."},
        {"torch.linalg.", "torch.linalg_"},
        {"torch.special.", "torch.special_"},
        {"torch.fft.", "torch.fft_"},
    };
    for (int i = 0; i < COUNT_OF(functions); i++)
        if (same_string(function, functions[i].other)) return functions[i].usual;
    for (int i = 0; i < COUNT_OF(modules); i++) {
        const char *name = after_prefix(function, modules[i].other);
        if (name && !strchr(name, '.')) return format(arena, "%s%s", modules[i].usual, name);
    }
    return function;
}

// Each row has names with spaces between them, and then the one that takes the same arguments in their place.
static const Synonym operators[] = {
    {"absolute", "abs"},
    {"arccos", "acos"},
    {"arccosh", "acosh"},
    {"arcsin", "asin"},
    {"arcsinh", "asinh"},
    {"arctan", "atan"},
    {"arctan2", "atan2"},
    {"arctanh", "atanh"},
    {"adjoint mH", "mT"},
    {"conj conj_physical positive real resolve_conj resolve_neg cpu", "alias"},
    {"__and__", "bitwise_and"},
    {"__or__", "bitwise_or"},
    {"__xor__", "bitwise_xor"},
    {"__iand__", "bitwise_and_"},
    {"__ior__", "bitwise_or_"},
    {"__ixor__", "bitwise_xor_"},
    {"concat concatenate", "cat"},
    {"clip", "clamp"},
    {"divide true_divide", "div"},
    {"broadcast_to", "expand"},
    {"greater_equal", "ge"},
    {"greater", "gt"},
    {"less_equal", "le"},
    {"less", "lt"},
    {"not_equal", "ne"},
    {"logsigmoid", "log_sigmoid"},
    {"linalg_matmul", "matmul"},
    {"moveaxis", "movedim"},
    {"multiply", "mul"},
    {"ndimension", "dim"},
    {"negative", "neg"},
    {"ger", "outer"},
    {"special_expit", "sigmoid"},
    {"special_psi", "digamma"},
    {"special_gammaln", "lgamma"},
    {"unsafe_split", "split"},
    {"row_stack", "vstack"},
    {"unsafe_chunk", "chunk"},
    {"subtract", "sub"},
    {"numel nelement", "sym_numel"},
    {"size", "sym_size"},
    {"storage_offset", "sym_storage_offset"},
    {"stride", "sym_stride"},
    {"_threshold", "threshold"},
    {"type", "to"},
    {"swapaxes swapdims", "transpose"},
    {"fix", "trunc"},
    {"vdot", "dot"},
    {"detach_", "detach"},
};

const char *synonym_of(Arena *arena, const char *name, int index) {
    size_t length = strlen(name);
    bool is_in_place = length > 1 && name[length - 1] == '_' && name[length - 2] != '_';
    const char *stem = is_in_place ? format(arena, "%.*s", (int)length - 1, name) : name;
    for (int i = 0; i < COUNT_OF(operators); i++) {
        if (is_among(operators[i].other, name) && !index--) return operators[i].usual;
        if (is_in_place && is_among(operators[i].other, stem) && !index--)
            return format(arena, "%s_", operators[i].usual);
    }
    return index ? NULL : after_prefix(name, "special_");
}

static bool has_parameter(const Op *op, const char *name) {
    for (int i = 0; i < op->parameter_count; i++)
        if (same_string(op->parameters[i].name, name)) return true;
    return false;
}

const char *parameter_for_keyword(const Op *op, const char *keyword) {
    static const Synonym keywords[] = {
        {"input", "self"}, {"axis", "dim"},   {"keepdims", "keepdim"},
        {"axis0", "dim0"}, {"axis1", "dim1"}, {"split_size_or_sections", "split_size"},
        {"shape", "size"},
    };
    for (int i = 0; i < COUNT_OF(keywords); i++)
        if (same_string(keyword, keywords[i].other) && !has_parameter(op, keyword) &&
            has_parameter(op, keywords[i].usual))
            return keywords[i].usual;
    return keyword;
}
