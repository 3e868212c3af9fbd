// load strict|matching FILE: loads it over the embedded state, and saves the outcome.
// load damaged: loads every truncation of the state's own file, and every change of one byte in its header.
#include "step.h"

#include "program.h"

static step_state state, before;

static int count_refusal(const char *bytes, size_t size) {
    char *exact = memcpy(malloc(size ? size : 1), bytes, size);
    state = before;
    sjx_status status = step_load_bytes(&state, exact, size, &error);
    EXPECT(status == SJX_OK || (status == SJX_ERROR_IO && memcmp(&state, &before, sizeof state) == 0));
    free(exact);
    return status != SJX_OK;
}

static void load_damaged(void) {
    static const char replacements[] = "\"\\{}[],: 09-nu\0\377";
    char file[STEP_SAVED_BYTES];
    EXPECT(step_save_bytes(&state, file, sizeof file - 1, &error) == SJX_ERROR_BUFFER);
    EXPECT(step_save_bytes(&state, file, sizeof file, &error) == SJX_OK);
    memset(&before, 1, sizeof before);
    EXPECT(!count_refusal(file, sizeof file));
    for (size_t size = 0; size < sizeof file; size++) EXPECT(count_refusal(file, size));
    uint64_t length;
    memcpy(&length, file, sizeof length);
    size_t refusals = 0;
    for (size_t at = 0; at < sizeof length + length; at++) {
        char original = file[at];
        for (size_t i = 0; i + 1 < sizeof replacements; i++) {
            file[at] = replacements[i];
            refusals += count_refusal(file, sizeof file);
        }
        file[at] = original;
    }
    EXPECT(refusals > length * sizeof replacements / 2);
}

int main(int argc, char **argv) {
    EXPECT(step_reset(&state, &error) == SJX_OK);
    before = state;
    if (argc == 2) {
        load_damaged();
        return 0;
    }
    if ((*argv[1] == 's' ? step_load : step_load_matching)(&state, argv[2], &error) != SJX_OK) {
        EXPECT(memcmp(&state, &before, sizeof state) == 0);
        fputs(error.message, stderr);
        return 3;
    }
    EXPECT(step_save(&state, "no/such/folder", &error) == SJX_ERROR_IO);
    EXPECT(step_save(&state, "after.safetensors", &error) == SJX_OK);
    return 0;
}
