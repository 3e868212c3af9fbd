// WebAssembly with 128-bit SIMD. An engine maps its vectors to the host's registers, of which x86-64 has 16.
#include "jit/target/target.h"

static const InstructionSet simd = {"simd128", 0, "generic", "+simd128,+sign-ext,+nontrapping-fptoint",
                                    16,        16};

static const Cpu cpus[] = {
    {"simd128", &simd, {32 << 10, 256 << 10, 2, 4}, "generic"},
    {0},
};

// The code imports nothing, so the same object serves WASI, Emscripten and a page with neither.
static const Platform platforms[] = {
    {"wasm32-wasi wasm32 wasm32-wasip1 wasm32-unknown-unknown wasm32-unknown-emscripten",
     "wasm32-unknown-wasi", OBJECT_WASM, "simd128", .is_standalone = true},
    {0},
};

const Architecture architecture_wasm32 = {
    .macro = "__wasm32__",
    .pointer_bytes = 4,
    .cpus = cpus,
    .platforms = platforms,
    .is_always_optimized = true,
};
