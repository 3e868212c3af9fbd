#include "lib/tensor/safetensors.h"

#include <string.h>

#include "tests/support/files.h"
#include "tests/support/support.h"

static sj_status try_load(const char *path) {
    TRY_STATUS();
    safetensors_load(test_arena(), path);
    return SJ_OK;
}

// Single quotes in `header` stand for double ones.
static sj_status try_header(const char *header, size_t data_bytes) {
    char bytes[512] = {0};
    uint64_t length = strlen(header);
    memcpy(bytes, &length, sizeof length);
    for (size_t i = 0; i < length; i++) bytes[8 + i] = header[i] == '\'' ? '"' : header[i];
    file_replace(test_path("f"), bytes, 8 + length + data_bytes);
    return try_load(test_path("f"));
}

Test(safetensors, keeps_every_dtype_layout_and_metadata) {
    Safetensors saved = {test_arena()};
    for (sj_dtype dtype = 0; dtype <= SJ_F64; dtype++)
        safetensors_add(&saved, sj_dtype_name(dtype), random_tensor(dtype, 0, dtype ? 99 : 2, SIZES(3, 5)));
    sj_tensor *base = safetensors_find(&saved, "f32");
    safetensors_add(&saved, "transposé", keep(sj_tensor_view(base, SIZES(4, 3), (int64_t[]){1, 5}, 1)));
    safetensors_add(&saved, "scalar", random_tensor(SJ_F64, 0, 1, SCALAR));
    safetensors_add(&saved, "empty", random_tensor(SJ_F32, 0, 1, SIZES(2, 0)));
    safetensors_add_metadata(&saved, "note", "a \"b\"\n");
    safetensors_save(&saved, test_path("f"));

    Safetensors loaded = safetensors_load(test_arena(), test_path("f"));
    cr_assert_eq(loaded.tensors.count, saved.tensors.count);
    FOR_EACH (named, saved.tensors)
        assert_tensors_close(safetensors_find(&loaded, named->name), named->tensor, 0, named->name);
    cr_assert_str_eq(safetensors_metadata(&loaded, "note"), "a \"b\"\n");
    cr_assert(!safetensors_find(&loaded, "other") && !safetensors_metadata(&loaded, "other"));
}

Test(safetensors, refuses_every_truncation) {
    Safetensors saved = {test_arena()};
    safetensors_add(&saved, "x", random_tensor(SJ_F32, 0, 1, SIZES(3)));
    safetensors_save(&saved, test_path("whole"));
    Bytes whole = file_read(test_arena(), test_path("whole"));
    for (size_t size = 0; size < whole.size; size++) {
        file_replace(test_path("part"), whole.data, size);
        assert_fails(try_load(test_path("part")), SJ_ERROR_IO, "part: ");
    }
}

#define ENTRY(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

Test(safetensors, names_what_is_wrong_with_a_header) {
    ASSERT_OK(try_header("{}  ", 0));
    ASSERT_OK(try_header("{" ENTRY("b", "U8", "1", "4,5") "," ENTRY("a", "F32", "", "0,4") "}", 5));
    const struct {
        const char *header, *cause;
    } cases[] = {
        {"[]", "not a JSON object"},
        {"{'a':", "not valid JSON"},
        {"{'a':01}", "expected ',' or '}' at byte 6"},
        {"{'a':[1,]}", "expected a value"},
        {"{} x", "expected the end"},
        {"{'\xff':1}", "expected UTF-8"},
        {"{'\\ud83d':1}", "the second of two surrogates"},
        {"{'\\u0000':1}", "other than NUL"},
        {"{'\\ud83d\\ude00 \\u00e9\\t':1}", "'😀 é\t' has no dtype"},
        {"{" ENTRY("a", "U8", "4.0", "0,4") "}", "not a list of at most 16 sizes"},
        {"{" ENTRY("a", "U8", "18446744073709551620", "0,4") "}", "not a list of at most 16 sizes"},
        {"{'a':1}", "'a' has no dtype"},
        {"{'__metadata__':{'k':1}}", "'k' is not a string"},
        {"{" ENTRY("a", "F8_E4M3", "4", "0,4") "}", "dtype F8_E4M3"},
        {"{" ENTRY("a", "U8", "-4", "0,4") "}", "not a list of at most 16 sizes"},
        {"{" ENTRY("a", "U8", "4", "0") "}", "not two offsets"},
        {"{" ENTRY("a", "F32", "4", "0,4") "}", "needs 16 bytes"},
        {"{" ENTRY("a", "U8", "4294967296,4294967296", "0,0") "}", "too large"},
        {"{" ENTRY("a", "U8", "1099511627776", "0,1099511627776") "}", "ends inside tensor 'a'"},
        {"{" ENTRY("a", "U8", "3", "1,4") "}", "belong to no tensor"},
        {"{" ENTRY("a", "U8", "3", "0,3") "}", "after the last tensor"},
        {"{" ENTRY("a", "U8", "3", "0,3") "," ENTRY("b", "U8", "2", "2,4") "}", "'b' overlaps"},
        {"{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("a", "U8", "2", "2,4") "}", "duplicate"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(try_header(cases[i].header, 4), SJ_ERROR_IO, cases[i].cause);
}
