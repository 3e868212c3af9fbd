// Tracing: a C function runs once on handles, and the operators that it applies are recorded as a graph.
//
// Operators act on the innermost trace of the calling thread. A failing one stores the trace's first error
// and returns a poisoned handle, which later operators pass on. A traced function therefore needs no checks:
// the call that traced it fails with that error. After it, the sj_read functions give 0, NaN or NULL.
#ifndef STEPJIT_TRACE_H
#define STEPJIT_TRACE_H

#include <stepjit/data.h>

typedef struct sj_trace sj_trace;

// A tensor, a number or a nest of them inside a trace. Copy it freely and never free it. Using it in another
// trace, or after its own has ended, is an error. A zeroed sj_value is None.
typedef struct sj_value {
    uint64_t trace_;
    const void *value_;
} sj_value;

// `args` mirrors the arguments of the call. The function may run any number of times, or not at all on a
// given call, so it should do nothing but apply operators.
typedef sj_value sj_traced_fn(sj_trace *trace, const sj_value *args, void *user);

// Runs `fn` eagerly, one operator at a time on the reference evaluator. `result` may be NULL.
SJ_API sj_status sj_evaluate_at(sj_site site, sj_context *context, sj_traced_fn *fn, void *user,
                                const sj_data *args, int count, sj_data *result);
#define sj_evaluate(...) sj_evaluate_at(SJ_HERE, __VA_ARGS__)

// Literals.
SJ_API sj_value sj_none(void);
SJ_API sj_value sj_int(int64_t value);
SJ_API sj_value sj_float(double value);
SJ_API sj_value sj_complex(double real, double imag);
SJ_API sj_value sj_bool(bool value);
SJ_API sj_value sj_string(const char *text);
SJ_API sj_value sj_scalar_type(sj_dtype dtype);
SJ_API sj_value sj_handle(void *handle); // for leaf functions

// A tensor from outside the trace, such as a parameter. The graph keeps a reference, and reads or writes the
// tensor's memory anew on every call.
SJ_API sj_value sj_capture(sj_tensor *tensor);

// A new tensor on every call, with the elements that `tensor` has now. The step may write to it.
SJ_API sj_value sj_literal_at(sj_site site, const sj_tensor *tensor);
#define sj_literal(tensor) sj_literal_at(SJ_HERE, tensor)

// Wherever a macro takes values, it also takes C numbers, strings and sj_tensor pointers.
#ifdef __cplusplus
#include <initializer_list>
#include <type_traits>
// clang-format off
inline sj_value SJ_VALUE(sj_value value) { return value; }
inline sj_value SJ_VALUE(sj_tensor *tensor) { return sj_capture(tensor); }
inline sj_value SJ_VALUE(const char *text) { return sj_string(text); }
inline sj_value SJ_VALUE(bool value) { return sj_bool(value); }
template <typename Number, typename = decltype(Number() * 1.0)> inline sj_value SJ_VALUE(Number value) {
    return std::is_floating_point<Number>::value ? sj_float((double)value) : sj_int((int64_t)value);
}
// clang-format on
#define SJ_ARRAY_(...) std::initializer_list<sj_value>{__VA_ARGS__}.begin()
#else
static inline sj_value sj_same_(sj_value value) {
    return value;
}
static inline sj_value sj_from_complex_(double _Complex value) {
    const double *parts = (const double *)&value;
    return sj_complex(parts[0], parts[1]);
}
#define SJ_VALUE(x)                        \
    _Generic((x),                          \
        sj_value: sj_same_,                \
        sj_tensor *: sj_capture,           \
        char *: sj_string,                 \
        const char *: sj_string,           \
        bool: sj_bool,                     \
        float: sj_float,                   \
        double: sj_float,                  \
        long double: sj_float,             \
        float _Complex: sj_from_complex_,  \
        double _Complex: sj_from_complex_, \
        default: sj_int)(x)
#define SJ_ARRAY_(...) ((const sj_value[]){__VA_ARGS__})
#endif

// clang-format off
#define SJ_COUNT_(...) SJ_PICK_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define SJ_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count
#define SJ_JOIN_(a, b) SJ_PASTE_(a, b)
#define SJ_PASTE_(a, b) a##b
#define SJ_MAP_(f, ...) SJ_JOIN_(SJ_MAP_, SJ_COUNT_(__VA_ARGS__))(f, __VA_ARGS__)
#define SJ_MAP_1(f, x) f(x)
#define SJ_MAP_2(f, x, ...) f(x), SJ_MAP_1(f, __VA_ARGS__)
#define SJ_MAP_3(f, x, ...) f(x), SJ_MAP_2(f, __VA_ARGS__)
#define SJ_MAP_4(f, x, ...) f(x), SJ_MAP_3(f, __VA_ARGS__)
#define SJ_MAP_5(f, x, ...) f(x), SJ_MAP_4(f, __VA_ARGS__)
#define SJ_MAP_6(f, x, ...) f(x), SJ_MAP_5(f, __VA_ARGS__)
#define SJ_MAP_7(f, x, ...) f(x), SJ_MAP_6(f, __VA_ARGS__)
#define SJ_MAP_8(f, x, ...) f(x), SJ_MAP_7(f, __VA_ARGS__)
#define SJ_MAP_9(f, x, ...) f(x), SJ_MAP_8(f, __VA_ARGS__)
#define SJ_MAP_10(f, x, ...) f(x), SJ_MAP_9(f, __VA_ARGS__)
#define SJ_MAP_11(f, x, ...) f(x), SJ_MAP_10(f, __VA_ARGS__)
#define SJ_MAP_12(f, x, ...) f(x), SJ_MAP_11(f, __VA_ARGS__)
#define SJ_MAP_13(f, x, ...) f(x), SJ_MAP_12(f, __VA_ARGS__)
#define SJ_MAP_14(f, x, ...) f(x), SJ_MAP_13(f, __VA_ARGS__)
#define SJ_MAP_15(f, x, ...) f(x), SJ_MAP_14(f, __VA_ARGS__)
#define SJ_MAP_16(f, x, ...) f(x), SJ_MAP_15(f, __VA_ARGS__)
// clang-format on

// An array of 1 to 16 values and its length, as two arguments.
#define SJ_VALUES(...) SJ_ARRAY_(SJ_MAP_(SJ_VALUE, __VA_ARGS__)), SJ_COUNT_(__VA_ARGS__)

// Nests. `kind` is SJ_KIND_LIST, SJ_KIND_TUPLE or SJ_KIND_DICT; the items of a dict come from sj_named.
SJ_API sj_value sj_nest_at(sj_site site, sj_kind kind, const sj_value *items, int count);
#define sj_list(...) sj_nest_at(SJ_HERE, SJ_KIND_LIST, SJ_VALUES(__VA_ARGS__))
#define sj_tuple(...) sj_nest_at(SJ_HERE, SJ_KIND_TUPLE, SJ_VALUES(__VA_ARGS__))
#define sj_dict(...) sj_nest_at(SJ_HERE, SJ_KIND_DICT, SJ_VALUES(__VA_ARGS__))

// An item of a dict, or a keyword argument of an operator.
SJ_API sj_value sj_named_at(sj_site site, const char *key, sj_value value);
#define sj_named(key, value) sj_named_at(SJ_HERE, key, SJ_VALUE(value))

// The item of a nest at an index (negative from the end) or under a key.
SJ_API sj_value sj_item_at(sj_site site, sj_value nest, sj_value index_or_key);
#define sj_item(nest, index_or_key) sj_item_at(SJ_HERE, nest, SJ_VALUE(index_or_key))

// What is known of a value while tracing. The rank of a failed value is 0.
SJ_API int sj_rank_at(sj_site site, sj_value tensor);
SJ_API sj_dtype sj_dtype_of_at(sj_site site, sj_value tensor);
#define sj_rank(tensor) sj_rank_at(SJ_HERE, SJ_VALUE(tensor))
#define sj_dtype_of(tensor) sj_dtype_of_at(SJ_HERE, SJ_VALUE(tensor))

// Reading into C, as for a branch. A symbolic number can be read: the answer becomes a guard, which for
// sj_read_bool holds only its truth. So can a small tensor that is made from literals and sizes alone. For
// any other tensor it is an error, as the answer would be baked into the graph.
SJ_API bool sj_read_bool_at(sj_site site, sj_value value);
SJ_API int64_t sj_read_int_at(sj_site site, sj_value value);
SJ_API double sj_read_float_at(sj_site site, sj_value value);
SJ_API sj_tensor *sj_read_tensor_at(sj_site site, sj_value tensor); // a copy, for the caller to release
#define sj_read_bool(value) sj_read_bool_at(SJ_HERE, SJ_VALUE(value))
#define sj_read_int(value) sj_read_int_at(SJ_HERE, SJ_VALUE(value))
#define sj_read_float(value) sj_read_float_at(SJ_HERE, SJ_VALUE(value))
#define sj_read_tensor(tensor) sj_read_tensor_at(SJ_HERE, SJ_VALUE(tensor))

// Pauses or resumes recording, and returns the previous setting. During a pause, operators leave nothing in
// the graph and may not write to its tensors, and their results cannot be used after it. In a trace that
// computes, any value can be read during a pause.
SJ_API bool sj_set_recording(sj_trace *trace, bool enabled);

// Applies an operator, named as in PyTorch: "aten.sum.dim_IntList", or "aten.relu" for "aten.relu.default".
SJ_API sj_value sj_apply_at(sj_site site, const char *name, const sj_value *args, int count);
#define sj_op(name, ...) sj_apply_at(SJ_HERE, name, SJ_VALUES(__VA_ARGS__))

// Adds the gradient of a one-element `loss` to the gradient of every tensor that requires one. Gradients
// belong to the trace, so each call of a step starts without any.
SJ_API void sj_backward_at(sj_site site, sj_value loss);
#define sj_backward(loss) sj_backward_at(SJ_HERE, loss)

// What sj_backward has accumulated for a tensor, or None.
SJ_API sj_value sj_grad_at(sj_site site, sj_value tensor);
#define sj_grad(tensor) sj_grad_at(SJ_HERE, SJ_VALUE(tensor))

// The gradient of a one-element `output` with respect to a tensor or a nest of tensors, in the same
// structure. It accumulates nothing, and can itself be differentiated.
SJ_API sj_value sj_gradient_at(sj_site site, sj_value output, sj_value inputs);
#define sj_gradient(output, inputs) sj_gradient_at(SJ_HERE, output, SJ_VALUE(inputs))

// The same data as a new leaf that requires a gradient.
SJ_API sj_value sj_requires_grad_at(sj_site site, sj_value tensor);
#define sj_requires_grad(tensor) sj_requires_grad_at(SJ_HERE, SJ_VALUE(tensor))

// A range for the profiler: the operators between these two carry its name. It never changes the code.
#define sj_range_begin(name) sj_op("profiler._record_function_enter_new", name)
#define sj_range_end(range) sj_op("profiler._record_function_exit._RecordFunction", range)

// Turns the recording of gradients on or off, and returns the previous setting.
SJ_API bool sj_set_grad_enabled(sj_trace *trace, bool enabled);

#endif
