// PyTorch's tensors, through the table of C functions that DLPack 1.2 puts on the tensor's class.
#include "jit/python/extension/extension.h"

#include "lib/tensor/dlpack.h"

enum { EXCHANGE_MAJOR = 1 };

typedef struct DLManagedTensorVersioned Managed;

// The start of DLPackExchangeAPI, which the headers of distributions lack.
typedef struct Exchange {
    uint32_t major, minor;
    const struct Exchange *older;
    void *allocator, *exporter;
    int (*to_python)(Managed *tensor, void **object);
    int (*describe)(void *object, DLTensor *tensor);
} Exchange;

static const Exchange *exchange;
static PyTypeObject *torch_tensor;

bool tensors_connect(PyObject *tensor_type) {
    PyObject *capsule = PyObject_GetAttrString(tensor_type, "__dlpack_c_exchange_api__");
    exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    while (exchange && exchange->major != EXCHANGE_MAJOR) exchange = exchange->older;
    if (!exchange || !exchange->describe) {
        PyErr_SetString(PyExc_ImportError, "stepjit needs a PyTorch that has DLPack's C exchange API");
        return false;
    }
    torch_tensor = (PyTypeObject *)Py_NewRef(tensor_type);
    return true;
}

bool is_torch_tensor(PyObject *object) {
    return PyObject_TypeCheck(object, torch_tensor);
}

static bool refuse(const char *what) {
    PyErr_Format(shared.unsupported, "stepjit cannot take %s", what);
    return false;
}

bool array_from_torch(PyObject *tensor, Array *array) {
    DLTensor view;
    if (!is_torch_tensor(tensor)) return refuse("this in place of a tensor");
    if (exchange->describe(tensor, &view) != 0) return false;
    if (view.device.device_type != kDLCPU) return refuse("a tensor that is not on the CPU");
    int dtype = dlpack_dtype(view.dtype);
    if (dtype < 0) return refuse("a tensor of this dtype");
    if (view.ndim + dtype_is_complex(dtype) > SJ_MAX_RANK) return refuse("a tensor of so many dimensions");
    array->is_conjugate = false;
    array->data = (char *)view.data + view.byte_offset;
    array->dtype = dtype;
    array->rank = view.ndim;
    for (int d = 0; d < view.ndim; d++) {
        array->sizes[d] = view.shape[d];
        array->strides[d] = view.strides[d];
    }
    if ((uintptr_t)array->data % sj_dtype_size(dtype_part(dtype)))
        return refuse("a tensor that is not aligned");
    return array->data || array_count(array) == 0 || refuse("a tensor that has no memory");
}

static void release_managed(Managed *managed) {
    memory_release(managed->manager_ctx);
    free(managed);
}

PyObject *array_to_torch(const Array *array, Memory *memory) {
    size_t dims_size = array->rank * sizeof(int64_t);
    Managed *managed = malloc(sizeof *managed + 2 * dims_size);
    if (!managed) return PyErr_NoMemory();
    int64_t *sizes = memcpy(managed + 1, array->sizes, dims_size);
    int64_t *strides = memcpy(sizes + array->rank, array->strides, dims_size);
    *managed = (Managed){{EXCHANGE_MAJOR, 0}, memory ? memory_retain(memory) : NULL, release_managed};
    managed->dl_tensor =
        (DLTensor){array->data, {kDLCPU}, array->rank, dlpack_types[array->dtype], sizes, strides};
    void *tensor = NULL;
    return exchange->to_python(managed, &tensor) == 0 ? tensor : NULL;
}
