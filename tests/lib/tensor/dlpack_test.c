#include "lib/tensor/dlpack.h"

#include "tests/support/functions.h"
#include "tests/support/support.h"

Test(dlpack, every_dtype_goes_out_and_back_without_a_copy) {
    const DLDataType types[] = {{6, 8},         {kDLUInt, 8},  {kDLInt, 8},    {kDLInt, 16},
                                {kDLInt, 32},   {kDLInt, 64},  {kDLFloat, 16}, {kDLBfloat, 16},
                                {kDLFloat, 32}, {kDLFloat, 64}};
    for (sj_dtype dtype = SJ_BOOL; dtype <= SJ_F64; dtype++) {
        sj_tensor *view = keep(sj_tensor_narrow(random_tensor(dtype, 0, 2, SIZES(3, 5)), 1, 1, 2));
        DLManagedTensor *managed = sj_tensor_to_dlpack(view);
        cr_assert(managed->dl_tensor.dtype.code == types[dtype].code &&
                  managed->dl_tensor.dtype.bits == types[dtype].bits);
        sj_tensor *back = keep(sj_tensor_from_dlpack(managed));
        cr_assert_eq(sj_tensor_data(back), sj_tensor_data(view));
        assert_tensors_close(back, view, 0, sj_dtype_name(dtype));
    }
}

static void count_deletion(DLManagedTensor *managed) {
    ++*(int *)managed->manager_ctx;
}

Test(dlpack, the_deleter_runs_once_after_the_last_view) {
    float data[] = {0, 1, 2, 3};
    int deletions = 0;
    DLManagedTensor managed = {
        {data, {kDLCPU}, 2, {kDLFloat, 32, 1}, (int64_t[]){1, 3}, (int64_t[]){-7, 1}, sizeof(float)},
        &deletions,
        count_deletion};
    sj_tensor *tensor = sj_tensor_from_dlpack(&managed), *view = sj_tensor_narrow(tensor, 1, 1, 2);
    sj_tensor_release(tensor);
    cr_assert(deletions == 0 && sj_tensor_get(view, 0) == 2);
    sj_tensor_release(view);
    cr_assert_eq(deletions, 1);
}

Test(dlpack, what_is_refused_stays_the_callers) {
    float data[4];
    int deletions = 0;
    DLManagedTensor good = {
        {data, {kDLCPU}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}}, &deletions, count_deletion};
    DLManagedTensor bad[] = {good, good, good, good, good};
    bad[0].dl_tensor.device.device_type = kDLCUDA;
    bad[1].dl_tensor.dtype.code = kDLComplex;
    bad[2].dl_tensor.strides = (int64_t[]){INT64_MIN};
    bad[3].dl_tensor.byte_offset = 1;
    bad[4].dl_tensor.ndim = 99;
    const char *messages[] = {"not on the CPU", "code 5", "larger than", "not aligned", "99"};
    for (int i = 0; i < 5; i++) {
        cr_assert_null(sj_tensor_from_dlpack(&bad[i]));
        assert_fails(sj_last_status(), sj_last_status(), messages[i]);
    }
    cr_assert_eq(deletions, 0);
    cr_assert_null(sj_tensor_to_dlpack(keep(sj_tensor_fake(SJ_F32, SIZES(3), NULL))));
}

static void count_versioned_deletion(struct DLManagedTensorVersioned *managed) {
    ++*(int *)managed->manager_ctx;
}

TRACED(doubles_a_view) {
    return sj_op("aten.mul_.Tensor", sj_op("aten.t", args[0]), 2);
}

TRACED(doubled) {
    return sj_mul(args[0], 2);
}

static sj_function *jit_kept(sj_traced_fn *fn) {
    sj_function *function = sj_jit(test_context(), fn, NULL, NULL);
    keep_object((void (*)(void *))sj_function_destroy, function);
    return function;
}

Test(dlpack, nothing_writes_to_a_read_only_tensor) {
    static const float data[] = {1, 2};
    static int deletions;
    static int64_t sizes[] = {2};
    static struct DLManagedTensorVersioned managed = {{1, 9},
                                                      &deletions,
                                                      count_versioned_deletion,
                                                      DLPACK_FLAG_BITMASK_READ_ONLY,
                                                      {(void *)data, {kDLCPU}, 1, {kDLFloat, 32, 1}, sizes}};
    sj_tensor *tensor = keep(sj_tensor_from_dlpack_versioned(&managed));
    cr_assert_eq(sj_tensor_data(tensor), data);
    sj_data result, arg = sj_data_tensor(tensor);
    ASSERT_OK(sj_call(jit_kept(doubled), &arg, 1, &result));
    cr_assert_eq(sj_tensor_get(keep(result.tensor), 1), 4);

    sj_function *writer = jit_kept(doubles_a_view);
    ASSERT_OK(sj_call(writer, ARGS(sj_data_tensor(keep(sj_tensor_clone(tensor)))), NULL));
    assert_fails(sj_call(writer, &arg, 1, NULL), SJ_ERROR_ARGUMENT, "read-only");
    assert_fails(sj_evaluate(test_context(), doubles_a_view, NULL, &arg, 1, NULL), SJ_ERROR_ARGUMENT,
                 "read-only");
    assert_fails(sj_tensor_set(keep(sj_tensor_narrow(tensor, 0, 1, 1)), 0, 5), SJ_ERROR_ARGUMENT,
                 "read-only");
    assert_fails(sj_fill_uniform(test_context(), tensor, 0, 1), SJ_ERROR_ARGUMENT, "read-only");
    cr_assert_null(sj_tensor_to_dlpack(tensor));

    struct DLManagedTensorVersioned *again = sj_tensor_to_dlpack_versioned(tensor);
    cr_assert(again->version.major == 1 && again->flags == DLPACK_FLAG_BITMASK_READ_ONLY &&
              again->dl_tensor.data == data);
    again->deleter(again);
    cr_assert_eq(deletions, 0);
}

Test(dlpack, negative_strides_give_a_read_only_copy) {
    int32_t data[] = {0, 1, 2, 3, 4, 5};
    int deletions = 0;
    struct DLManagedTensorVersioned managed = {
        {2, 0},
        &deletions,
        count_versioned_deletion,
        0,
        {data + 3, {kDLCPU}, 2, {kDLInt, 32, 1}, (int64_t[]){2, 2}, (int64_t[]){-3, 2}}};
    cr_assert_null(sj_tensor_from_dlpack_versioned(&managed));
    assert_fails(sj_last_status(), SJ_ERROR_UNSUPPORTED, "DLPack 2.0");
    managed.version.major = 1;
    sj_tensor *tensor = sj_tensor_from_dlpack_versioned(&managed);
    assert_tensors_close(tensor, tensor_of(SJ_I32, SIZES(2, 2), VALUES(3, 5, 0, 2)), 0, "reversed");
    assert_fails(sj_tensor_set(tensor, 0, 1), SJ_ERROR_ARGUMENT, "read-only");
    sj_tensor_release(tensor);
    cr_assert_eq(deletions, 1);
}
