#include "lib/tensor/safetensors.h"

#include <string.h>

#include "tests/support/headers.h"
#include "tests/support/program.h"
#include "tests/support/support.h"

static sj_status try_load(const char *path) {
    TRY_STATUS();
    safetensors_open(test_arena(), path);
    return SJ_OK;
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

    Safetensors loaded = safetensors_open(test_arena(), test_path("f"));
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

static sj_status try_open(const char *path, const char *name) {
    TRY_STATUS();
    Safetensors contents = safetensors_open(test_arena(), path);
    const sj_tensor *tensor = safetensors_find(&contents, name);
    cr_assert(tensor && sj_tensor_numel(tensor) == 2, "%s", name);
    return SJ_OK;
}

Test(safetensors, takes_the_headers_that_the_safetensors_library_takes) {
    Headers headers = read_headers();
    FOR_EACH (header, headers) {
        file_replace(test_path("f"), header->file.data, header->file.size);
        sj_status status = try_open(test_path("f"), "flags");
        cr_assert_eq(status, header->fault ? SJ_ERROR_IO : SJ_OK, "%s: %s", header->text, sj_last_error());
        if (header->fault) assert_fails(status, SJ_ERROR_IO, header->fault);
    }
}

Test(safetensors, a_tensor_that_we_cannot_hold_fails_only_when_it_is_read) {
    Bytes file = file_with_header("{$,'a':<U32,1;2,6>,'b':<U8,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1;6,7>}", 7);
    file_replace(test_path("f"), file.data, file.size);
    ASSERT_OK(try_open(test_path("f"), "flags"));
    assert_fails(try_open(test_path("f"), "a"), SJ_ERROR_IO,
                 "f: tensor 'a' has the dtype U32, which stepjit lacks");
    assert_fails(try_open(test_path("f"), "b"), SJ_ERROR_IO, "'b' has 17 dimensions");
}

Test(safetensors, a_nul_does_not_cut_a_string_short) {
    Bytes file =
        file_with_header("{'__metadata__':{'k':'0','k':'1\\u00002'},$,'flags\\u0000':<U8,0;2,2>}", 2);
    file_replace(test_path("f"), file.data, file.size);
    Safetensors contents = safetensors_open(test_arena(), test_path("f"));
    cr_assert_str_eq(safetensors_metadata(&contents, "k"), "1\\x002");
    cr_assert(safetensors_find(&contents, "flags\\x00") && contents.tensors.count == 2);
}

Test(safetensors, says_what_another_kind_of_file_is) {
    const char *const kinds[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "it is a Git LFS pointer"},
        {"PK\3\4\1\1\10\10 and so on", "the .pt file that torch.save writes"},
        {"\x80\2\x8a\nl\xfc\x9c"
         "F",
         "the .pt file that torch.save used to write"},
        {"<!DOCTYPE html>", "a web page"},
        {"{\"model_type\": \"bert\"}", "it has no weight_map"},
        {"class GraphModule", "it starts with \"class Gr\""},
    };
    for (int i = 0; i < COUNT_OF(kinds); i++)
        assert_fails(try_load(test_file("f", kinds[i][0])), SJ_ERROR_IO, kinds[i][1]);
}

static const char *index_with(const char *map) {
    return test_file("index.json", format(test_arena(), "{\r\n\"metadata\": {}, \"weight_map\": {%s}}", map));
}

Test(safetensors, reads_the_shards_of_an_index) {
    Safetensors one = {test_arena()}, two = {test_arena()};
    safetensors_add(&one, "a", random_tensor(SJ_F32, 0, 1, SIZES(2)));
    safetensors_add(&two, "b", random_tensor(SJ_I64, 0, 9, SIZES(3)));
    safetensors_add(&two, "c", random_tensor(SJ_F16, 0, 9, SIZES(4)));
    safetensors_save(&one, test_path("one"));
    safetensors_save(&two, test_path("two"));
    index_with("\"c\": \"two\", \"a\": \"one\", \"b\": \"two\"");
    assert_succeeds(shell(
        "iconv -t UTF-16 index.json >wide.json; printf '\\357\\273\\277' | cat - index.json >marked.json"));
    for (int i = 0; i < 3; i++) {
        const char *name = (const char *[]){"index.json", "wide.json", "marked.json"}[i];
        Safetensors all = safetensors_open(test_arena(), test_path(name));
        cr_assert_eq(all.tensors.count, 3);
        FOR_EACH (entry, all.tensors)
            assert_tensors_close(safetensors_find(&all, entry->name),
                                 safetensors_find(*entry->name == 'a' ? &one : &two, entry->name), 0, name);
    }
    assert_fails(try_load(index_with("\"a\": \"two\"")), SJ_ERROR_IO, "'a' is not in its shard, two");
    assert_fails(try_load(index_with("\"a\": \"three\"")), SJ_ERROR_IO, "three: No such file");
    assert_fails(try_load(index_with("\"a\": \"../one\"")), SJ_ERROR_IO, "outside the index's folder");
    assert_fails(try_load(index_with("\"a\": \"index.json\"")), SJ_ERROR_IO, "not a safetensors file");
    assert_fails(try_load(index_with("\"a\": 1")), SJ_ERROR_IO, "not a string");
}

Test(safetensors, a_header_takes_a_small_multiple_of_its_size) {
    Text header = {test_arena()};
    for (int i = 0; i < 50000; i++) text_add(&header, "%c'%d':<U8,0;0,0>", i ? ',' : '{', i);
    Bytes file = file_with_header(format(test_arena(), "%s}", text_string(&header)), 0);
    file_replace(test_path("f"), file.data, file.size);
    SCRATCH_ARENA(arena);
    cr_assert_eq(safetensors_open(arena, test_path("f")).tensors.count, 50000);
    cr_assert_lt(arena->reserved, 7 * file.size);
}
