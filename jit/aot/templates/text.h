#include <stdarg.h>

#include "types.h"

// Strings and messages. A microcontroller's program may have no C library, so none is used here.

static inline bool sjx_same_bytes_(const void *a, const void *b, size_t size) {
    size_t same = 0;
    while (same < size && ((const char *)a)[same] == ((const char *)b)[same]) same++;
    return same == size;
}

// The rest of `text` if it starts with `prefix`, or else NULL.
static inline const char *sjx_after_(const char *text, const char *prefix) {
    for (; *prefix; prefix++)
        if (*text++ != *prefix) return NULL;
    return text;
}

static inline bool sjx_same_text_(const char *a, const char *b) {
    const char *rest = sjx_after_(a, b);
    return rest && !*rest;
}

// The position of a character in `set`, or -1.
static inline int sjx_position_(const char *set, int character) {
    for (int i = 0; set[i]; i++)
        if (set[i] == character) return i;
    return -1;
}

// Adds to a message, and drops what does not fit. Without a message it does nothing.
typedef struct sjx_printer_ {
    sjx_error *error;
    size_t length;
} sjx_printer_;

static inline void sjx_put_(sjx_printer_ *printer, int character) {
    if (!printer->error || printer->length + 1 == sizeof printer->error->message) return;
    printer->error->message[printer->length++] = (char)character;
    printer->error->message[printer->length] = 0;
}

static inline void sjx_put_text_(sjx_printer_ *printer, const char *text) {
    while (*text) sjx_put_(printer, *text++);
}

static inline void sjx_put_count_(sjx_printer_ *printer, uint64_t count) {
    if (count >= 10) sjx_put_count_(printer, count / 10);
    sjx_put_(printer, (int)('0' + count % 10));
}

static inline void sjx_put_integer_(sjx_printer_ *printer, int64_t integer) {
    if (integer < 0) sjx_put_(printer, '-');
    sjx_put_count_(printer, integer < 0 ? 0 - (uint64_t)integer : (uint64_t)integer);
}

// The six leading digits of mantissa * 2^twos, which is not 0. Sets `exponent` to that of the first.
static inline uint32_t sjx_leading_digits_(uint64_t mantissa, int twos, int *exponent) {
    for (*exponent = 6; twos != 0 || mantissa < 1000000;) {
        if (mantissa >> 60 == 0 && twos <= 0)
            mantissa *= 10, --*exponent;
        else if (twos < 0)
            mantissa /= 2, twos++;
        else if (mantissa >> 63 == 0)
            mantissa *= 2, twos--;
        else
            mantissa /= 10, ++*exponent;
    }
    while (mantissa >= 9999995) mantissa = mantissa < 10000000 ? 1000000 : mantissa / 10, ++*exponent;
    return (uint32_t)(mantissa + 5) / 10;
}

// Prints the double with these bits as "%g" does.
static inline void sjx_put_real_(sjx_printer_ *printer, uint64_t bits) {
    const uint64_t implied = (uint64_t)1 << 52;
    uint64_t fraction = bits % implied;
    int biased = (int)(bits >> 52 & 0x7ff), exponent;
    if (bits >> 63 && !(biased == 0x7ff && fraction)) sjx_put_(printer, '-');
    if (biased == 0x7ff || !(biased || fraction)) {
        sjx_put_text_(printer, !biased ? "0" : fraction ? "nan" : "inf");
        return;
    }
    uint32_t digits = biased ? sjx_leading_digits_(implied + fraction, biased - 1075, &exponent)
                             : sjx_leading_digits_(fraction, -1074, &exponent);
    bool is_plain = exponent >= -4 && exponent < 6;
    int first = is_plain ? exponent : 0; // the power of ten of the first digit, as it is printed
    uint32_t unit = 100000;
    for (int place = first > 0 ? first : 0; digits || place >= 0; place--) {
        if (place == -1) sjx_put_(printer, '.');
        sjx_put_count_(printer, place > first ? 0 : digits / unit);
        if (place <= first) digits %= unit, unit /= 10;
    }
    if (is_plain) return;
    sjx_put_text_(printer, exponent < 0 ? "e-" : "e+");
    if (exponent > -10 && exponent < 10) sjx_put_(printer, '0');
    sjx_put_integer_(printer, exponent < 0 ? -exponent : exponent);
}

// Of printf's conversions it knows %s and %lld.
#ifndef _WIN32 // where compilers check against an older printf
__attribute__((format(printf, 3, 4)))
#endif
static inline sjx_status
sjx_fail_(sjx_error *error, sjx_status status, const char *format, ...) {
    sjx_printer_ printer = {error, 0};
    va_list arguments;
    va_start(arguments, format);
    while (*format) {
        if (sjx_after_(format, "%s"))
            sjx_put_text_(&printer, va_arg(arguments, const char *)), format += 2;
        else if (sjx_after_(format, "%lld"))
            sjx_put_integer_(&printer, va_arg(arguments, long long)), format += 4;
        else
            sjx_put_(&printer, *format++);
    }
    va_end(arguments);
    return status;
}
