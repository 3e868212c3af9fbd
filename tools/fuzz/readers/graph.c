// Graphs in text: code, listings of nodes, logs and scripts. Of several graphs, the second is read too.
#include "tools/fuzz/readers/graphs.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_graph(data, size, "1");
    check_graph(data, size, "2");
    return 0;
}
