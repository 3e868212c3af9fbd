// Listing a file's tensors, and fitting them to a model.
#include "lib/tensor/safetensors.h"
#include "tests/support/headers.h"
#include "tests/support/starve.h"
#include "tests/support/support.h"

static sj_weights *open_kept(const char *path) {
    sj_weights *weights = sj_weights_open(path);
    cr_assert(weights, "%s", sj_last_error());
    ARENA_OWN(test_arena(), sj_weights_close, weights);
    return weights;
}

static const char *save_published(void) {
    Safetensors file = {test_arena()};
    safetensors_add(&file, "h.w", tensor_of(SJ_F32, SIZES(2, 3), VALUES(1, 2, 3, 4, 5, 6)));
    safetensors_add(&file, "fc.bias", tensor_of(SJ_F16, SIZES(3), VALUES(7, 8, 9)));
    safetensors_add(&file, "mask", tensor_of(SJ_BOOL, SCALAR, VALUES(1)));
    safetensors_add_metadata(&file, "format", "pt");
    safetensors_save(&file, test_path("published"));
    return test_path("published");
}

static sj_module *linear_model(void) {
    sj_module *model = sj_model_create(test_context());
    keep_object((void (*)(void *))sj_model_destroy, model);
    sj_add_linear(model, "fc", 2, 3, NULL);
    return model;
}

Test(weights, are_listed_and_read) {
    sj_weights *weights = open_kept(save_published());
    cr_assert_str_eq(sj_weights_name(weights, 1), "fc.bias");
    cr_assert(!sj_weights_name(weights, 3) && !sj_weights_name(weights, -1));
    cr_assert_str_eq(sj_weights_dtype(weights, "fc.bias"), "F16");
    cr_assert_str_eq(sj_weights_metadata(weights, "format"), "pt");
    int rank;
    cr_assert(sj_weights_sizes(weights, "h.w", &rank)[1] == 3 && rank == 2);
    cr_assert_eq(sj_tensor_get(keep(sj_weights_read(weights, "h.w")), 1), 2);
    cr_assert_null(sj_weights_read(weights, "other"));
    assert_fails(sj_last_status(), SJ_ERROR_ARGUMENT, "published has no tensor 'other'");
}

Test(weights, are_renamed_transposed_and_ignored) {
    sj_module *model = linear_model();
    sj_weights *weights = open_kept(save_published());
    assert_fails(sj_weights_assign(model, weights, NULL), SJ_ERROR_IO, "'fc.weight' is missing");
    assert_fails(sj_weights_rename(weights, "h.w", "mask"), SJ_ERROR_ARGUMENT, "two tensors are named");
    ASSERT_OK(sj_weights_rename(weights, "h.w", "fc.weight"));
    cr_assert(!sj_weights_dtype(weights, "h.w") && same_string(sj_weights_name(weights, 0), "fc.weight"));
    assert_fails(sj_weights_assign(model, weights, NULL), SJ_ERROR_IO, "is f32[2, 3], but must be f32[3, 2]");
    assert_fails(sj_weights_transpose(weights, "mask"), SJ_ERROR_SHAPE, "no matrix");
    ASSERT_OK(sj_weights_transpose(weights, "fc.weight"));
    assert_fails(sj_weights_assign(model, weights, NULL), SJ_ERROR_IO, "no place for the tensor 'mask'");
    ASSERT_OK(sj_weights_ignore(weights, "mask"));
    ASSERT_OK(sj_weights_assign(model, weights, NULL));
    assert_tensors_close(sj_module_tensor(model, "fc.weight"),
                         tensor_of(SJ_F32, SIZES(3, 2), VALUES(1, 4, 2, 5, 3, 6)), 0, "weight");
    cr_assert_eq(sj_tensor_get(sj_module_tensor(model, "fc.bias"), 2), 9);
}

Test(weights, an_unused_tensor_may_have_any_dtype) {
    sj_module *model = linear_model();
    Bytes file = file_with_header("{'fc.bias':<F32,3;0,12>,'scale':<F8_E4M3,4;12,16>}", 16);
    file_replace(test_path("f"), file.data, file.size);
    ASSERT_OK(sj_weights_load(model, test_path("f"), SJ_SETTINGS({"strict", false})));
    cr_assert_eq(sj_tensor_get(sj_module_tensor(model, "fc.bias"), 0), 0);
    cr_assert_str_eq(sj_weights_dtype(open_kept(test_path("f")), "scale"), "F8_E4M3");
}

Test(shortage, in_reading_an_index) {
    save_published();
    const char *index =
        test_file("index", "{\"weight_map\": {\"h.w\": \"published\", \"mask\": \"published\"}}");
    FOR_EACH_SHORTAGE(shortage) {
        sj_weights *weights = NULL;
        if (!STARVED(shortage, (weights = sj_weights_open(index)) ? SJ_OK : sj_last_status()))
            cr_assert_str_eq(sj_weights_name(weights, 1), "mask");
        sj_weights_close(weights);
    }
}
