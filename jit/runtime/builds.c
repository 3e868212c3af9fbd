// Telling builds apart: by the linker's build id, or else by the file that the code was loaded from.
#include <inttypes.h>
#include <link.h>
#include <string.h>
#include <sys/stat.h>

#include "jit/runtime/disk.h"

typedef ElfW(Phdr) ProgramHeader;
typedef ElfW(Nhdr) Note;

typedef struct Search {
    uintptr_t address;
    const char *path;
    const unsigned char *id;
    size_t id_size;
} Search;

static void find_build_id(Search *search, const unsigned char *notes, const ProgramHeader *header) {
    int64_t alignment = header->p_align == 8 ? 8 : 4;
    for (size_t at = 0; at + sizeof(Note) <= header->p_memsz;) {
        const Note *note = (const Note *)(notes + at);
        size_t contents = at + round_up((int64_t)sizeof *note + note->n_namesz, alignment);
        at = contents + round_up(note->n_descsz, alignment);
        if (note->n_type != NT_GNU_BUILD_ID || note->n_namesz != 4 || memcmp(note + 1, "GNU", 4) != 0)
            continue;
        search->id = notes + contents;
        search->id_size = note->n_descsz;
    }
}

static int search_object(struct dl_phdr_info *object, size_t size, void *user) {
    Search *search = user;
    const ProgramHeader *first = object->dlpi_phdr, *end = first + object->dlpi_phnum;
    for (const ProgramHeader *header = first; header < end; header++)
        if (header->p_type == PT_LOAD &&
            search->address - (object->dlpi_addr + header->p_vaddr) < header->p_memsz)
            search->path = *object->dlpi_name ? object->dlpi_name : "/proc/self/exe";
    for (const ProgramHeader *header = first; search->path && header < end; header++)
        if (header->p_type == PT_NOTE) // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives integers
            find_build_id(search, (const unsigned char *)(object->dlpi_addr + header->p_vaddr), header);
    return search->path != NULL;
}

const char *build_identity(Arena *arena, uintptr_t address) {
    Search search = {address};
    dl_iterate_phdr(search_object, &search);
    Text id = {arena};
    for (size_t i = 0; i < search.id_size; i++) text_add(&id, "%02x", search.id[i]);
    if (id.length) return text_string(&id);
    struct stat file;
    if (!search.path || stat(search.path, &file) != 0) return NULL;
    return format(arena, "%s:%" PRId64 ":%" PRId64 ".%09ld", search.path, (int64_t)file.st_size,
                  (int64_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}
