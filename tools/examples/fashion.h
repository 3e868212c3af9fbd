// Fashion-MNIST, from its idx files, in batches. A missing or damaged file ends the program with a message.
#pragma once

#include <stepjit/stepjit.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10 };

typedef struct Dataset {
    int count;
    uint8_t *images, *labels;
    int *order;
    unsigned short random[3];
    sj_data batch[2]; // the latest
} Dataset;

// The folder that the command line names, or else where Debian's dataset-fashion-mnist puts the files.
const char *dataset_folder(int argc, char **argv);

// `part` is "train" or "t10k". Its two files may be gzipped or not.
Dataset dataset_read(const char *folder, const char *part);
void dataset_free(Dataset *set);

void dataset_shuffle(Dataset *set);

// Two arguments for a call, valid until the next batch: images as u8[n, 784] and labels as i64[n], where n is
// `size`, or less at the end.
const sj_data *dataset_batch(Dataset *set, int first, int size);

// The share of images whose label `predict` gives. It takes a batch of images.
double dataset_accuracy(Dataset *set, sj_function *predict);
