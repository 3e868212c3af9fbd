// An exported step reaches its communicator through functions that the program defines.
#include "tests/support/exported.h"

TRACED(exchanges) {
    sj_value sum = sj_op("collective.all_reduce", sj_mul(args[0], 2), 0, "sum");
    sj_value shared = sj_op("collective.broadcast", args[0], 0, 1);
    sum = sj_wait(sum);
    return sj_add(sum, sj_wait(shared));
}

Test(exported_collectives, run_in_two_processes) {
    sj_data x = sj_data_named("x", sj_data_tensor(random_tensor(SJ_F32, 0, 0, SIZES(3))));
    ASSERT_OK(sj_export(function_to_export(exchanges, NULL), test_path("step.o"), &x, 1, NULL));
    assert_needs_only("step.o", "");
    cr_assert_str_eq(assert_succeeds(shell(HOST_CC " $EXPORTED/collectives.c step.o && ./a.out")),
                     "rank 1: 32 64 96\nrank 0: 32 64 96\n");
}
