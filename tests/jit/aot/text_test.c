// The messages of exported headers, which are made without a C library.
#include "jit/aot/templates/text.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "tests/support/files.h"
#include "tests/support/support.h"

static void assert_prints_as_printf(double real) {
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    sjx_error error;
    sjx_put_real_(&(sjx_printer_){&error}, bits);
    cr_assert_str_eq(error.message, format(test_arena(), "%g", real));
}

Test(exported_text, prints_reals_as_printf_does) {
    const double reals[] = {0,         -0.0, 1,        -0.1,     0.999,   1e-8,    1e-4,         1e-5,
                            100000,    1e6,  999999.6, 9.999996, 1234567, DBL_MAX, DBL_TRUE_MIN, INFINITY,
                            -INFINITY, NAN};
    for (int i = 0; i < COUNT_OF(reals); i++) assert_prints_as_printf(reals[i]);
    for (uint64_t i = 0; i < 2000; i++)
        assert_prints_as_printf(
            ldexp((double)(hash_word(1, i) >> 11), (int)(i % 2 ? i % 90 - 100 : i - 1100)));
}

Test(exported_text, cuts_a_long_message) {
    sjx_error error;
    sjx_fail_(&error, SJX_ERROR_IO, "%lld %s", (long long)INT64_MIN, format(test_arena(), "%300d", 1));
    cr_assert_str_eq(error.message, format(test_arena(), "%-255s", "-9223372036854775808"));
}
