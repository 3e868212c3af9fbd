// The API from C++: the macros that take values, settings and options.
#include <cstdio>
#include <stepjit/stepjit.h>

static sj_value affine(sj_trace *, const sj_value *args, void *) {
    size_t factor = 3;
    return sj_add(sj_mul(sj_reshape(args[0], 1, -1), factor), 0.5F);
}

int main() {
    float elements[] = {1, 2};
    int64_t size = 2;
    sj_context *context = sj_context_create();
    sj_module *model = sj_model_create(context);
    sj_function *function = sj_jit(context, affine, nullptr, SJ_JIT_OPTIONS(.name = "affine", .threads = 1));
    sj_data x = sj_data_tensor(sj_tensor_wrap(elements, SJ_F32, 1, &size, nullptr)), y = {};
    bool is_right = sj_add_linear(model, "layer", 2, 2, SJ_SETTINGS({"bias", false})) &&
                    sj_function_declare(function, "*", 0, SJ_DIMENSION(.max = 8)) == SJ_OK &&
                    sj_call(function, &x, 1, &y) == SJ_OK && sj_tensor_get(y.tensor, 1) == 6.5;
    std::puts(sj_last_error());
    sj_data_release(&y);
    sj_tensor_release(x.tensor);
    sj_function_destroy(function);
    sj_model_destroy(model);
    sj_context_destroy(context);
    return !is_right;
}
