// Fashion-MNIST, from its idx files, in batches. A missing or damaged file ends the program with a message.
#pragma once

#include <stepjit/stepjit.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10 };

typedef struct Dataset {
    int count;
    uint8_t *images, *labels;
    int *order;
    sj_data batch[2]; // the latest
} Dataset;

// The folder that the command line names, or else where Debian's dataset-fashion-mnist puts the files.
const char *dataset_folder(int argc, char **argv);

// `part` is "train" or "t10k". Its two files may be gzipped or not.
Dataset dataset_read(const char *folder, const char *part);
void dataset_free(Dataset *set);

void dataset_shuffle(Dataset *set, unsigned short random[3]);

// Two arguments for a call, valid until the next batch: images as u8[n, 784] and labels as i64[n], where n is
// `size`, or less at the end.
const sj_data *dataset_batch(Dataset *set, int first, int size);
