#include <dlpack/dlpack.h>

#include "lib/base/error.h"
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
    bad[2].dl_tensor.strides = (int64_t[]){-1};
    bad[3].dl_tensor.byte_offset = 1;
    bad[4].dl_tensor.ndim = 99;
    const char *messages[] = {"not on the CPU", "code 5", "negative", "not aligned", "99"};
    for (int i = 0; i < 5; i++) {
        cr_assert_null(sj_tensor_from_dlpack(&bad[i]));
        assert_fails(sj_last_status(), sj_last_status(), messages[i]);
    }
    cr_assert_eq(deletions, 0);
    cr_assert_null(sj_tensor_to_dlpack(keep(sj_tensor_fake(SJ_F32, SIZES(3), NULL))));
}
