#include "lib/text/archive.h"

#include <inttypes.h>
#include <minizip/unzip.h>
#include <string.h>

#include "lib/base/strings.h"

enum { BEST_COMPRESSION = 1032, LONGEST_READ = 1 << 30 }; // the first is deflate's

typedef struct Member {
    const char *name; // below the one folder that holds them all
    unz64_file_pos position;
    uint64_t size, packed_size;
    Memory *memory; // once a tensor has been read from it
    sj_tensor *latest;
} Member;

typedef struct Archive {
    Arena *arena;
    unzFile zip;
    uint64_t size;
    Vec(Member *) members;
    Table by_name;
} Archive;

#define CHECK(condition, ...) REQUIRE(condition, SJ_ERROR_IO, __VA_ARGS__)

// The zip file

static void *lend_stream(void *stream, const void *name, int mode) {
    return stream;
}

static int leave_open(void *user, void *stream) {
    return 0;
}

static void close_zip(void *zip) {
    unzClose(zip);
}

static bool has_name(const void *member, const void *name) {
    return same_string(((const Member *)member)->name, name);
}

static void list_members(Archive *archive) {
    Arena *arena = archive->arena;
    for (int status = unzGoToFirstFile(archive->zip); status != UNZ_END_OF_LIST_OF_FILE;
         status = unzGoToNextFile(archive->zip)) {
        char path[1024] = {0};
        unz_file_info64 facts;
        CHECK(status == UNZ_OK && unzGetCurrentFileInfo64(archive->zip, &facts, path, sizeof path - 1, NULL,
                                                          0, NULL, 0) == UNZ_OK,
              "the archive's directory is damaged");
        Member *member =
            NEW(arena, Member, arena_string(arena, strchr(path, '/') ? strchr(path, '/') + 1 : path),
                .size = facts.uncompressed_size, .packed_size = facts.compressed_size);
        unzGetFilePos64(archive->zip, &member->position);
        PUSH(arena, archive->members, member);
        table_add(arena, &archive->by_name, hash_string(member->name), member);
    }
}

static Archive open_archive(Arena *arena, File file) {
    zlib_filefunc64_def functions;
    fill_fopen64_filefunc(&functions);
    functions.opaque = file.stream;
    functions.zopen64_file = lend_stream;
    functions.zclose_file = leave_open;
    fseeko(file.stream, 0, SEEK_END);
    Archive archive = {arena, .size = ftello(file.stream)};
    archive.zip = unzOpen2_64("", &functions);
    CHECK(archive.zip, "this starts as a zip archive, but is damaged or cut short");
    arena_own(arena, close_zip, archive.zip);
    list_members(&archive);
    return archive;
}

static Member *find_member(const Archive *archive, const char *name) {
    return table_find(&archive->by_name, hash_string(name), has_name, name);
}

static Member *member_named(const Archive *archive, const char *name) {
    Member *member = find_member(archive, name);
    CHECK(member, "the archive lacks %s", name);
    CHECK(member->packed_size <= archive->size && member->size <= member->packed_size * BEST_COMPRESSION,
          "the size of %s in the archive is wrong", name);
    return member;
}

static void unpack(const Archive *archive, const Member *member, char *out) {
    bool is_sound = unzGoToFilePos64(archive->zip, &member->position) == UNZ_OK &&
                    unzOpenCurrentFile(archive->zip) == UNZ_OK;
    for (uint64_t done = 0; is_sound && done < member->size; done += LONGEST_READ) {
        int count = (int)MIN(member->size - done, LONGEST_READ);
        is_sound = unzReadCurrentFile(archive->zip, out + done, count) == count;
    }
    CHECK(is_sound && unzCloseCurrentFile(archive->zip) == UNZ_OK, "%s is damaged in the archive",
          member->name);
}

static Bytes read_member(const Archive *archive, const char *name) {
    const Member *member = member_named(archive, name);
    CHECK(member->size <= MAX_TEXT_BYTES, "%s is larger than 1 GiB", name);
    Bytes bytes = {arena_allocate(archive->arena, member->size + 1), member->size};
    unpack(archive, member, bytes.data);
    return bytes;
}

// Tensors

static int read_integers(const json_t *list, int64_t *integers) {
    CHECK(json_array_size(list) <= SJ_MAX_RANK, "a tensor has at most %d dimensions", SJ_MAX_RANK);
    for (size_t i = 0; i < json_array_size(list); i++)
        integers[i] = json_integer_value(json_object_get(json_array_get(list, i), "as_int"));
    return (int)json_array_size(list);
}

// Tensors that shared memory in PyTorch name one member, and share it here.
static sj_tensor *read_tensor(const Archive *archive, Member *member, const json_t *meta) {
    int64_t sizes[SJ_MAX_RANK], strides[SJ_MAX_RANK] = {0};
    int rank = read_integers(json_object_get(meta, "sizes"), sizes);
    read_integers(json_object_get(meta, "strides"), strides);
    Array array = array_describe(program_dtype(json_object_get(meta, "dtype")), rank, sizes, strides);
    uint64_t offset = json_integer_value(json_object_get(json_object_get(meta, "storage_offset"), "as_int"));
    size_t item = sj_dtype_size(array.dtype);
    if (!array_count(&array)) offset = 0;
    CHECK(offset <= member->size / item && array_span(&array) <= member->size - offset * item,
          "it needs more than the %" PRIu64 " bytes of %s", member->size, member->name);
    if (!member->memory) {
        Memory *memory = memory_create(member->size);
        ARENA_OWN(archive->arena, memory_release, memory);
        unpack(archive, member, memory->bytes);
        member->memory = memory;
    }
    for (size_t i = 0; array.dtype == SJ_BOOL && i < member->size; i++) // generated code counts on 0 or 1
        CHECK((uint8_t)member->memory->bytes[i] <= 1, "it holds a bool that is neither 0 nor 1");
    array.data = member->memory->bytes + offset * item;
    if (!member->latest || memcmp(&member->latest->array, &array, offsetof(Array, is_conjugate)) != 0) {
        member->latest = tensor_over(member->memory, &array);
        ARENA_OWN(archive->arena, sj_tensor_release, member->latest);
    }
    return member->latest;
}

// `kind` is "weights" or "constants".
static void read_tensors(const Archive *archive, const char *model, const char *kind, Safetensors *tensors) {
    Arena *arena = archive->arena;
    const char *path = format(arena, "data/%s/%s_%s_config.json", kind, model, kind), *name;
    CHECK(find_member(archive, path),
          "its %s are pickled, which is not safe to read; save it again with a newer PyTorch", kind);
    json_t *config = json_object_get(json_read(arena, path, read_member(archive, path)), "config"), *entry;
    json_object_foreach (config, name, entry) {
        const char *file = json_string_value(json_object_get(entry, "path_name"));
        CHECK(file && json_is_false(json_object_get(entry, "use_pickle")),
              "'%s' is no plain tensor but a pickle, which is not safe to read", name);
        safetensors_add(tensors, name,
                        read_tensor(archive, member_named(archive, format(arena, "data/%s/%s", kind, file)),
                                    json_object_get(entry, "tensor_meta")));
    }
}

// Programs

static const char *choose_model(const Archive *archive, const char *choice) {
    Arena *arena = archive->arena;
    Text list = {arena};
    const char *chosen = NULL;
    int count = 0;
    FOR_EACH (member, archive->members) {
        const char *file = after_prefix((*member)->name, "models/"), *dot = file ? strrchr(file, '.') : NULL;
        if (!same_string(dot, ".json")) continue;
        const char *name = format(arena, "%.*s", (int)(dot - file), file),
                   *number = format(arena, "%d", ++count);
        text_add(&list, "\n%4s  %s", number, as_visible(arena, name));
        if (!choice || same_string(choice, name) || same_string(choice, number)) chosen = name;
    }
    CHECK(count || !find_member(archive, "serialized_exported_program.json"),
          "its weights are pickled, which is not safe to read; save it again with a newer PyTorch");
    CHECK(count || !find_member(archive, "data.pkl"),
          "this is a file of torch.save or TorchScript, which holds no graph that stepjit reads; "
          "use torch.export.save");
    CHECK(count, "this zip archive holds no program of torch.export.save");
    REQUIRE(choice ? chosen != NULL : count == 1, SJ_ERROR_ARGUMENT,
            "the archive holds these graphs; choose one by its number or its name:%s", text_string(&list));
    return chosen;
}

void archive_read(sj_context *context, Graph *graph, File file, const char *choice) {
    SCRATCH_ARENA(scratch);
    ERROR_PLACE((sj_site){0}, file.name);
    Archive archive = open_archive(scratch, file);
    const char *model = choose_model(&archive, choice), *path = format(scratch, "models/%s.json", model);
    CHECK(!find_member(&archive, "byteorder") ||
              same_string(read_member(&archive, "byteorder").data, "little"),
          "its tensors are not little-endian");
    const char *text = program_text(scratch, json_read(scratch, path, read_member(&archive, path)));
    Safetensors tensors = {scratch};
    read_tensors(&archive, model, "weights", &tensors);
    read_tensors(&archive, model, "constants", &tensors);
    graph_read_text(context, graph, file.name, (Bytes){(char *)text, strlen(text)}, NULL);
    graph_bind_constants(graph, &tensors);
}
