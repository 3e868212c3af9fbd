// sj_export and sj_graph_save, for a graph that comes from Python.
#include "jit/python/extension/extension.h"

#include <stepjit/export.h>

#include "jit/runtime/function.h"
#include "lib/text/text.h"
#include "lib/trace/handles.h"

typedef struct Request {
    Arena *arena;
    PyObject *lower;
    int count;     // of arguments
    Table tensors; // PyTorch's -> the library's
} Request;

// Python has raised the exception that tells why.
static void require_python(bool succeeded) {
    REQUIRE(succeeded, SJ_ERROR_ARGUMENT, "Python raised an exception");
}

static sj_value trace_request(sj_trace *trace, const sj_value *args, void *user) {
    const Request *request = user;
    RECORDING((sj_site){0}, NULL, POISON);
    return handle_of(
        t, trace_with_python(t, request->lower, handle_values(t, VALUE_TUPLE, args, request->count)));
}

static sj_data data_of(Request *request, PyObject *object) {
    if (PyBool_Check(object)) return sj_data_bool(object == Py_True);
    if (PyLong_Check(object)) return sj_data_int(PyLong_AsLongLong(object));
    if (PyFloat_Check(object)) return sj_data_float(PyFloat_AsDouble(object));
    if (!map_get(&request->tensors, object)) {
        Array array;
        require_python(array_from_torch(object, &array));
        sj_tensor *tensor = sj_tensor_wrap(array.data, array.dtype, array.rank, array.sizes, array.strides);
        if (!tensor) fail_verbatim(sj_last_status(), sj_last_error());
        ARENA_OWN(request->arena, sj_tensor_release, tensor);
        map_set(request->arena, &request->tensors, object, tensor);
    }
    return sj_data_tensor(map_get(&request->tensors, object));
}

// From a list of pairs of a name and a value.
static sj_data *named_data(Request *request, PyObject *list) {
    sj_data *items = NEW_ARRAY(request->arena, sj_data, PyList_GET_SIZE(list));
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        const char *name;
        PyObject *value;
        require_python(PyArg_ParseTuple(PyList_GET_ITEM(list, i), "sO", &name, &value));
        items[i] = sj_data_named(name, data_of(request, value));
        require_python(!PyErr_Occurred());
    }
    return items;
}

static const char *const *strings_of(Arena *arena, PyObject *list) {
    const char **strings = NEW_ARRAY(arena, const char *, PyList_GET_SIZE(list) + 1);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        strings[i] = PyUnicode_AsUTF8(PyList_GET_ITEM(list, i));
        require_python(strings[i]);
    }
    return strings;
}

static void check(sj_status status) {
    if (status != SJ_OK) fail_verbatim(status, sj_last_error());
}

static void declare(sj_function *function, PyObject *dimensions) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(dimensions); i++) {
        const char *input, *name;
        int dim;
        long long min, max, multiple;
        require_python(PyArg_ParseTuple(PyList_GET_ITEM(dimensions, i), "sisLLL", &input, &dim, &name, &min,
                                        &max, &multiple));
        check(
            sj_function_declare(function, input, dim,
                                SJ_DIMENSION(.name = name, .min = min, .max = max, .multiple_of = multiple)));
    }
}

PyObject *export_step(PyObject *module, PyObject *args) {
    const char *path;
    PyObject *lower, *arguments, *state, *dimensions, *results;
    sj_export_options options = {sizeof options};
    int embed_state;
    long long max_workspace, max_turns;
    if (!PyArg_ParseTuple(args, "yOO!O!O!O!zzzpLL", &path, &lower, &PyList_Type, &arguments, &PyList_Type,
                          &state, &PyList_Type, &dimensions, &PyList_Type, &results, &options.name,
                          &options.target, &options.cpu, &embed_state, &max_workspace, &max_turns))
        return NULL;
    TRY(raise_failure(sj_last_status()));
    SCRATCH_ARENA(arena);
    Request request = {arena, lower, (int)PyList_GET_SIZE(arguments)};
    options.state = named_data(&request, state);
    options.state_count = (int)PyList_GET_SIZE(state);
    options.embed_state = embed_state;
    options.max_workspace = max_workspace;
    options.max_turns = max_turns;
    options.results = strings_of(arena, results);
    sj_function *function = sj_jit(shared.context, trace_request, &request, NULL);
    check(function ? SJ_OK : sj_last_status());
    DEFER(sj_function_destroy, function);
    declare(function, dimensions);
    check(
        sj_export_at((sj_site){0}, function, path, named_data(&request, arguments), request.count, &options));
    Py_RETURN_NONE;
}

// Saving a graph

// Numbers and declared sizes are symbols, and all else is baked in.
static const Sym *saved_facet(void *chooser, SymTable *table, const Facet *facet) {
    if (facet->origin.facet == ORIGIN_VALUE) return facet_symbol(table, facet, NULL);
    return facet->origin.facet == ORIGIN_SIZE ? choose_facet(chooser, table, facet)
                                              : sym_constant(table, facet->type, facet->value);
}

// Its value as a tensor.
static void store_default(Safetensors *file, const char *name, const sj_data *input) {
    NumberType type;
    Number number;
    if (!data_as_number(input, &type, &number)) {
        safetensors_add(file, name, input->tensor);
        return;
    }
    sj_tensor *tensor = tensor_zeros(dtype_widest(type), 0, NULL);
    DEFER(sj_tensor_release, tensor);
    element_store(tensor->array.data, tensor->array.dtype, 0, number);
    safetensors_add(file, name, tensor);
}

// `lower` takes the inputs and then the constants. The inputs from `first_stored` on are stored too.
PyObject *save_graph(PyObject *module, PyObject *args) {
    const char *path;
    PyObject *lower, *input_list, *constant_list, *dimensions;
    int first_stored;
    if (!PyArg_ParseTuple(args, "yOO!iO!O!", &path, &lower, &PyList_Type, &input_list, &first_stored,
                          &PyList_Type, &constant_list, &PyList_Type, &dimensions))
        return NULL;
    TRY(raise_failure(sj_last_status()));
    SCRATCH_ARENA(arena);
    Request request = {arena, lower};
    const sj_data *inputs = named_data(&request, input_list),
                  *constants = named_data(&request, constant_list);
    int input_count = (int)PyList_GET_SIZE(input_list), constant_count = (int)PyList_GET_SIZE(constant_list);
    sj_function *function =
        sj_jit(shared.context, trace_request, &request, SJ_JIT_OPTIONS(.policy = SJ_STATIC));
    check(function ? SJ_OK : sj_last_status());
    DEFER(sj_function_destroy, function);
    declare(function, dimensions);

    Trace *t = trace_create(shared.context, graph_create(arena, NULL));
    t->make_facet = saved_facet;
    t->dynamic_user = &(Chooser){&function->policy};
    Value placeholders = trace_arguments(t, inputs, input_count),
          all = value_nest(arena, VALUE_TUPLE, NULL, input_count + constant_count);
    for (int i = 0; i < input_count; i++) all.items[i] = placeholders.items[i];
    for (int i = 0; i < constant_count; i++)
        all.items[input_count + i] = trace_capture(t, constants[i].tensor, constants[i].key);
    trace_finish(t, trace_with_python(t, lower, all));

    Safetensors stored = graph_constants(arena, t->graph);
    for (int i = first_stored; i < input_count; i++) store_default(&stored, inputs[i].key, &inputs[i]);
    safetensors_add_metadata(&stored, HOLDS_INPUTS, "1");
    graph_save(t->graph, &stored, path);
    Py_RETURN_NONE;
}
