// Goes on training the step that fashion.py exported. It links with fashion.o and the C library alone.
//
// usage: train EXAMPLES STATE    (an example is a label and 784 pixels, a byte each)
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fashion.h"

enum { EPOCHS = 3, BATCH = 128, PIXELS = 784, MOST_EXAMPLES = 60000 };

typedef struct Example {
    uint8_t label, pixels[PIXELS];
} Example;

static Example examples[MOST_EXAMPLES];
static fashion_state state SJX_ALIGNED;
static sjx_error error;

static void require(bool holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void shuffle(int count) {
    for (int i = count - 1; i > 0; i--) {
        Example *other = &examples[rand() % (i + 1)], last = examples[i];
        examples[i] = *other;
        *other = last;
    }
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: train EXAMPLES STATE");
    FILE *file = fopen(argv[1], "rb");
    int count = file ? (int)fread(examples, sizeof(Example), MOST_EXAMPLES, file) : 0;
    require(count > 0, "cannot read the examples");
    fclose(file);
    require(fashion_load(&state, argv[2], &error) == SJX_OK, error.message);

    static uint8_t images[BATCH][PIXELS], labels[BATCH];
    float loss;
    fashion_args args = fashion_defaults();
    args.batch = BATCH;
    args.images = *images;
    args.labels = labels;
    args.loss = &loss;
    size_t bytes = fashion_workspace_size(&args, &error);
    require(bytes > 0, error.message);
    void *workspace = malloc(bytes);

    int batches = (count + BATCH - 1) / BATCH, step = 0;
    double first_lr = args.lr;
    for (int epoch = 1; epoch <= EPOCHS; epoch++) {
        shuffle(count);
        double total = 0;
        for (int first = 0; first < count; first += BATCH, step++) {
            args.batch = count - first < BATCH ? count - first : BATCH;
            args.lr = first_lr * (1 + cos(acos(-1) * step / (EPOCHS * batches))) / 2;
            for (int i = 0; i < args.batch; i++) {
                memcpy(images[i], examples[first + i].pixels, PIXELS);
                labels[i] = examples[first + i].label;
            }
            require(fashion_run(&state, &args, workspace, bytes, &error) == SJX_OK, error.message);
            total += loss;
        }
        printf("epoch %d in C: loss %.4f, last batch %d\n", epoch, total / batches, (int)args.batch);
    }
    require(fashion_save(&state, argv[2], &error) == SJX_OK, error.message);
    free(workspace);
    return 0;
}
