#include "tests/support/compiled.h"

// With a border, the results have elements though the image has none.
TRACED(around_no_rows) {
    sj_value image = sj_slice(sj_permute(args[0], 0, 3, 1, 2), 2, 0, 0);
    return sj_tuple(sj_op("aten.constant_pad_nd", image, sj_list(1, 1, 1, 1)),
                    sj_op("aten.conv2d", image, args[1], sj_none(), 1, 1));
}

Test(layout, an_empty_image_counts_as_contiguous) {
    sj_data args[] = {sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(2, 4, 5, 3))),
                      sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(6, 3, 1, 2)))};
    for (int dynamic = 0; dynamic < 2; dynamic++) {
        sj_data result;
        ASSERT_OK(sj_call(test_function(around_no_rows, NULL, NULL, 0, dynamic), args, 2, &result));
        for (int i = 0; i < 2; i++)
            cr_expect_eq(sj_tensor_strides(result.items[i].tensor)[3], 1, "result %d", i);
        sj_data_release(&result);
    }
}
