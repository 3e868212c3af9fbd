#include "lib/trace/trace.h"
#include "tests/support/files.h"
#include "tests/support/support.h"

enum { INPUTS = 24, LENGTH = 200 };

Test(overlaps, groups_are_the_inputs_that_reach_one_another) {
    sj_tensor *whole = keep(sj_tensor_create(SJ_F32, SIZES(LENGTH + 16)));
    for (int trial = 0; trial < scaled_trials(100); trial++) {
        sj_data args[INPUTS];
        int64_t begin[INPUTS], end[INPUTS];
        int first[INPUTS], members[INPUTS] = {0};
        for (int i = 0; i < INPUTS; i++) {
            begin[i] = random_below(LENGTH);
            end[i] = begin[i] + 1 + random_below(16);
            args[i] = sj_data_tensor(keep(sj_tensor_narrow(whole, 0, begin[i], end[i] - begin[i])));
            first[i] = i;
        }
        for (int round = 0; round < INPUTS; round++)
            for (int i = 0; i < INPUTS; i++)
                for (int j = 0; j < INPUTS; j++)
                    if (begin[i] < end[j] && begin[j] < end[i]) first[i] = MIN(first[i], first[j]);
        for (int i = 0; i < INPUTS; i++) members[first[i]]++;

        SCRATCH_ARENA(scratch);
        Trace *t = trace_create(test_context(), graph_create(scratch, NULL));
        trace_arguments(t, args, INPUTS);
        for (int i = 0; i < INPUTS; i++) {
            const Input *input = &t->graph->inputs.items[i];
            cr_assert_eq(input->group, members[first[i]] > 1 ? first[i] + 1 : 0, "trial %d", trial);
            cr_assert_eq(input->address, 4 * (begin[i] - begin[first[i]]), "trial %d", trial);
        }
    }
}
