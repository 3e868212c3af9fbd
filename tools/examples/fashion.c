// An idx file is a big-endian header (0, 0, 8 for bytes, the rank, then each size in 32 bits) and the data.
#include "fashion.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <zlib.h>

#include "example.h"

#define DEFAULT_FOLDER "/usr/share/datasets/fashion-mnist"

enum { MOST_ITEMS = INT_MAX / PIXELS, TEST_BATCH = 500 };

typedef struct Idx {
    char path[PATH_MAX];
    gzFile file;
} Idx;

const char *dataset_folder(int argc, char **argv) {
    if (argc <= 2 && (argc < 2 || argv[1][0] != '-')) return argc == 2 ? argv[1] : DEFAULT_FOLDER;
    bool is_asked = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
    fprintf(is_asked ? stdout : stderr,
            "usage: %s [FOLDER]\nFOLDER holds the four idx files of Fashion-MNIST (default " DEFAULT_FOLDER
            ").\n",
            argv[0]);
    exit(is_asked ? 0 : 2);
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) die("out of memory");
    return memory;
}

static void open_idx(Idx *idx, const char *folder, const char *part, const char *name) {
    for (int is_plain = 0; is_plain < 2; is_plain++) {
        snprintf(idx->path, sizeof idx->path, "%s/%s-%s%s", folder, part, name, is_plain ? "" : ".gz");
        if ((idx->file = gzopen(idx->path, "rb"))) return;
        if (errno != ENOENT) die("%s: %s", idx->path, strerror(errno));
    }
    die("%s is missing, with or without .gz; install dataset-fashion-mnist, or name a folder that has it",
        idx->path);
}

// Whether there were that many bytes.
static bool read_bytes(Idx *idx, void *bytes, int count) {
    int error, length = gzread(idx->file, bytes, count);
    const char *message = gzerror(idx->file, &error);
    if (error != Z_OK) die("%s%s", message, error == Z_ERRNO ? "" : "; the file is damaged");
    return length == count;
}

static uint32_t read_word(Idx *idx) {
    uint8_t bytes[4];
    if (!read_bytes(idx, bytes, sizeof bytes)) die("%s: the file ends inside its header", idx->path);
    return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

// Reads labels (rank 1) or images (rank 3).
static uint8_t *read_items(Idx *idx, int rank, int *count) {
    if (read_word(idx) != 0x800U + rank)
        die("%s: this is no idx file of %s", idx->path, rank == 1 ? "labels" : "images");
    uint32_t items = read_word(idx);
    if (items < 1 || items > MOST_ITEMS)
        die("%s: it claims %u items, but must have 1 to %d", idx->path, items, MOST_ITEMS);
    for (int d = 1; d < rank; d++)
        if (read_word(idx) != SIDE) die("%s: the images are not %d by %d", idx->path, SIDE, SIDE);
    *count = (int)items;
    int size = *count * (rank == 1 ? 1 : PIXELS);
    uint8_t *data = allocate(size), excess;
    if (!read_bytes(idx, data, size)) die("%s: the file ends before its %d items do", idx->path, *count);
    // Reading past the end also makes zlib verify the checksum.
    if (read_bytes(idx, &excess, 1)) die("%s: the file goes on after its %d items", idx->path, *count);
    gzclose(idx->file);
    return data;
}

Dataset dataset_read(const char *folder, const char *part) {
    Dataset set = {.random = {1, 2, 3}};
    Idx idx;
    int labels;
    open_idx(&idx, folder, part, "images-idx3-ubyte");
    set.images = read_items(&idx, 3, &set.count);
    open_idx(&idx, folder, part, "labels-idx1-ubyte");
    set.labels = read_items(&idx, 1, &labels);
    if (labels != set.count) die("%s: there are %d labels for %d images", idx.path, labels, set.count);
    set.order = allocate(set.count * sizeof *set.order);
    for (int i = 0; i < set.count; i++) {
        if (set.labels[i] >= CLASSES)
            die("%s: label %d is %d, but there are %d classes", idx.path, i, set.labels[i], CLASSES);
        set.order[i] = i;
    }
    return set;
}

static void release_batch(Dataset *set) {
    sj_tensor_release(set->batch[0].tensor);
    sj_tensor_release(set->batch[1].tensor);
}

void dataset_free(Dataset *set) {
    release_batch(set);
    free(set->images);
    free(set->labels);
    free(set->order);
}

void dataset_shuffle(Dataset *set) {
    for (int i = set->count - 1; i > 0; i--) {
        int other = (int)(erand48(set->random) * (i + 1)), moved = set->order[other];
        set->order[other] = set->order[i];
        set->order[i] = moved;
    }
}

const sj_data *dataset_batch(Dataset *set, int first, int size) {
    if (size > set->count - first) size = set->count - first;
    if (!set->batch[1].tensor || sj_tensor_numel(set->batch[1].tensor) != size) {
        release_batch(set);
        const int64_t sizes[] = {size, PIXELS};
        set->batch[0] = sj_data_named("images", sj_data_tensor(made(sj_tensor_create(SJ_U8, 2, sizes))));
        set->batch[1] = sj_data_named("labels", sj_data_tensor(made(sj_tensor_create(SJ_I64, 1, sizes))));
    }
    uint8_t *images = sj_tensor_data(set->batch[0].tensor);
    int64_t *labels = sj_tensor_data(set->batch[1].tensor);
    for (int i = 0; i < size; i++) {
        memcpy(images + i * PIXELS, set->images + set->order[first + i] * PIXELS, PIXELS);
        labels[i] = set->labels[set->order[first + i]];
    }
    return set->batch;
}

double dataset_accuracy(Dataset *set, sj_function *predict) {
    int correct = 0;
    for (int first = 0; first < set->count; first += TEST_BATCH) {
        const sj_data *batch = dataset_batch(set, first, TEST_BATCH);
        sj_data predicted;
        check(sj_call(predict, batch, 1, &predicted));
        for (int i = 0; i < sj_tensor_numel(batch[1].tensor); i++)
            correct += sj_tensor_get(predicted.tensor, i) == sj_tensor_get(batch[1].tensor, i);
        sj_data_release(&predicted);
    }
    return (double)correct / set->count;
}
