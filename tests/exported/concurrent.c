// Trains copies of the same network at once, inside the caller's team and after a fork. All must end alike.
#include <sys/wait.h>
#include <unistd.h>

#include "net.h"

#include "program.h"

enum { COPIES = 4 };
static net_state states[COPIES + 1];
static const float *images;
static const int64_t *labels;

static void train(net_state *state) {
    float loss;
    net_args args = net_defaults();
    args.images = images;
    args.labels = labels;
    args.loss = &loss;
    args.threads = 2;
    size_t bytes = net_workspace_size(&args, NULL);
    void *workspace = malloc(bytes);
    EXPECT(net_load(state, "net.safetensors", NULL) == SJX_OK);
    for (int i = 0; i < 20; i++) EXPECT(net_run(state, &args, workspace, bytes, NULL) == SJX_OK);
    free(workspace);
}

static void train_in_a_child(bool has_trained) {
    pid_t child = fork();
    if (!child) {
        alarm(20);
        train(&states[0]);
        EXPECT(!has_trained || memcmp(&states[0], &states[COPIES], sizeof(net_state)) == 0);
        exit(0);
    }
    int status = 0;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    size_t size;
    images = read_file("images", &size);
    labels = read_file("labels", &size);
    // The program has run OpenMP, but the step has not.
    int team = 0;
#pragma omp parallel num_threads(2) reduction(+ : team)
    team++;
    EXPECT(team == 2);
    train_in_a_child(false);
    train(&states[COPIES]);
#pragma omp parallel for num_threads(COPIES)
    for (int i = 0; i < COPIES; i++) train(&states[i]);
    for (int i = 0; i < COPIES; i++) EXPECT(memcmp(&states[i], &states[COPIES], sizeof(net_state)) == 0);
    train_in_a_child(true);
    return 0;
}
