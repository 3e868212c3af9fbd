// Has another process run a program in PyTorch. oracle.py is that process, and describes the messages.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/fuzz/fuzz.h"

struct Oracle {
    pid_t process;
    int requests, replies;
};

enum { NO_TENSOR = -1, NEW_MEMORY = -1, REFUSED = -1 };

static void send_bytes(const Oracle *oracle, const void *bytes, size_t size) {
    for (ssize_t sent; size; bytes = (const char *)bytes + sent, size -= (size_t)sent) {
        sent = write(oracle->requests, bytes, size);
        REQUIRE(sent > 0, SJ_ERROR_IO, "the oracle does not listen: %s", strerror(errno));
    }
}

static void receive_bytes(const Oracle *oracle, void *bytes, size_t size) {
    for (ssize_t received; size; bytes = (char *)bytes + received, size -= (size_t)received) {
        received = read(oracle->replies, bytes, size);
        REQUIRE(received > 0, SJ_ERROR_IO, "the oracle does not answer");
    }
}

static void send_number(const Oracle *oracle, int64_t number) {
    send_bytes(oracle, &number, sizeof number);
}

static int64_t receive_number(const Oracle *oracle) {
    int64_t number;
    receive_bytes(oracle, &number, sizeof number);
    return number;
}

static void oracle_stop(Oracle *oracle) {
    close(oracle->requests);
    close(oracle->replies);
    waitpid(oracle->process, NULL, 0);
}

Oracle *oracle_start(Arena *arena, char *const *command) {
    int requests[2], replies[2];
    REQUIRE(!pipe(requests) && !pipe(replies), SJ_ERROR_IO, "cannot make a pipe: %s", strerror(errno));
    pid_t process = fork();
    REQUIRE(process >= 0, SJ_ERROR_MEMORY, "cannot start a process: %s", strerror(errno));
    if (!process) {
        dup2(requests[0], STDIN_FILENO);
        dup2(replies[1], STDOUT_FILENO);
        close(requests[1]);
        execvp(command[0], command);
        _exit(EXIT_FAILURE);
    }
    close(requests[0]);
    close(replies[1]);
    Oracle *oracle = NEW(arena, Oracle, process, requests[1], replies[0]);
    ARENA_OWN(arena, oracle_stop, oracle);
    receive_number(oracle);
    return oracle;
}

static bool starts_memory(const Inputs *inputs, int i) {
    return !i || inputs->args[i].tensor->memory != inputs->args[i - 1].tensor->memory;
}

static void send_arguments(const Oracle *oracle, const Inputs *inputs) {
    send_number(oracle, INPUTS);
    for (int i = 0; i < INPUTS; i++) {
        const sj_tensor *tensor = inputs->args[i].tensor;
        const Array *array = &tensor->array;
        const int64_t head[] = {array->dtype, array->rank, tensor_offset(tensor),
                                starts_memory(inputs, i) ? NEW_MEMORY : i - 1};
        send_bytes(oracle, head, sizeof head);
        send_bytes(oracle, array->sizes, (size_t)array->rank * sizeof(int64_t));
        send_bytes(oracle, array->strides, (size_t)array->rank * sizeof(int64_t));
        if (!starts_memory(inputs, i)) continue;
        send_number(oracle, (int64_t)tensor->memory->size);
        send_bytes(oracle, tensor->memory->bytes, tensor->memory->size);
    }
}

static sj_data receive_result(Arena *arena, const Oracle *oracle, const Inputs *inputs) {
    int64_t dtype = receive_number(oracle);
    if (dtype == NO_TENSOR) return (sj_data){0};
    Array array = {.dtype = (sj_dtype)dtype, .rank = (int)receive_number(oracle)};
    int64_t offset = receive_number(oracle), argument = receive_number(oracle);
    INVARIANT(array.rank <= SJ_MAX_RANK && argument < INPUTS);
    receive_bytes(oracle, array.sizes, (size_t)array.rank * sizeof(int64_t));
    receive_bytes(oracle, array.strides, (size_t)array.rank * sizeof(int64_t));
    Memory *memory = argument == NEW_MEMORY ? memory_create((size_t)receive_number(oracle))
                                            : memory_retain(inputs->args[argument].tensor->memory);
    DEFER(memory_release, memory);
    if (argument == NEW_MEMORY) receive_bytes(oracle, memory->bytes, memory->size);
    array.data = memory->bytes + offset * (int64_t)sj_dtype_size(array.dtype);
    sj_tensor *tensor = tensor_over(memory, &array);
    ARENA_OWN(arena, sj_tensor_release, tensor);
    return sj_data_tensor(tensor);
}

bool oracle_evaluate(Arena *arena, const Oracle *oracle, const char *source, const Inputs *inputs,
                     sj_data *result) {
    send_number(oracle, (int64_t)strlen(source));
    send_bytes(oracle, source, strlen(source));
    send_arguments(oracle, inputs);
    int count = (int)receive_number(oracle);
    if (count == REFUSED) return false;
    sj_data *items = NEW_ARRAY(arena, sj_data, count);
    for (int i = 0; i < count; i++) items[i] = receive_result(arena, oracle, inputs);
    *result = sj_data_nest(SJ_KIND_TUPLE, items, count);
    for (int i = 0; i < INPUTS; i++) {
        const Memory *memory = inputs->args[i].tensor->memory;
        if (starts_memory(inputs, i)) receive_bytes(oracle, memory->bytes, memory->size);
    }
    return true;
}
