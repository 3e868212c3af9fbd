// The level of x86-64 that this CPU has: from 1 to 4, or 5 for 4 with dot products of bf16.
#define SJX_HAS_LEVELS_

typedef struct sjx_feature_ {
    const char *name;
    int level, word, bit;
} sjx_feature_;

enum { SJX_EAX_, SJX_EBX_, SJX_ECX_ };

// Not <cpuid.h>, whose macros would take names from the step's fields.
static inline unsigned sjx_cpuid_(unsigned leaf, unsigned part, int wanted) {
    unsigned words[4];
    __asm__("cpuid" : "=a"(words[0]), "=b"(words[1]), "=c"(words[2]), "=d"(words[3]) : "a"(leaf), "c"(part));
    return words[wanted];
}

// The first feature that this CPU lacks. Only the first call asks, which is slow in a virtual machine.
static inline const sjx_feature_ *sjx_missing_feature_(void) {
    enum { BASIC, STRUCTURED, MORE, EXTENDED, SAVED, WORDS };
    // clang-format off
    static const sjx_feature_ features[] = {
        {"sse3", 2, BASIC, 0}, {"ssse3", 2, BASIC, 9}, {"sse4.1", 2, BASIC, 19}, {"sse4.2", 2, BASIC, 20},
        {"popcnt", 2, BASIC, 23}, {"sahf", 2, EXTENDED, 0},
        {"avx", 3, BASIC, 28}, {"avx2", 3, STRUCTURED, 5}, {"fma", 3, BASIC, 12}, {"f16c", 3, BASIC, 29},
        {"bmi", 3, STRUCTURED, 3}, {"bmi2", 3, STRUCTURED, 8}, {"lzcnt", 3, EXTENDED, 5}, {"movbe", 3, BASIC, 22},
        {"the system's support for avx", 3, SAVED, 2},
        {"avx512f", 4, STRUCTURED, 16}, {"avx512dq", 4, STRUCTURED, 17}, {"avx512cd", 4, STRUCTURED, 28},
        {"avx512bw", 4, STRUCTURED, 30}, {"avx512vl", 4, STRUCTURED, 31},
        {"the system's support for avx512", 4, SAVED, 7},
        {"avx512bf16", 5, MORE, 5},
        {"nothing", 6, 0, 0},
    };
    // clang-format on
    static const sjx_feature_ *known;
    const sjx_feature_ *feature = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (feature) return feature;

    unsigned words[WORDS] = {0}, high;
    words[BASIC] = sjx_cpuid_(1, 0, SJX_ECX_);
    if (sjx_cpuid_(0, 0, SJX_EAX_) >= 7) words[STRUCTURED] = sjx_cpuid_(7, 0, SJX_EBX_);
    if (words[STRUCTURED] && sjx_cpuid_(7, 0, SJX_EAX_) >= 1) words[MORE] = sjx_cpuid_(7, 1, SJX_EAX_);
    words[EXTENDED] = sjx_cpuid_(0x80000001, 0, SJX_ECX_); // which every x86-64 has
    if (words[BASIC] >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(words[SAVED]), "=d"(high) : "c"(0));
    for (feature = features; feature->level < 6 && words[feature->word] >> feature->bit & 1;) feature++;
    __atomic_store_n(&known, feature, __ATOMIC_RELAXED);
    return feature;
}

static inline int sjx_level_(const char **missing) {
    const sjx_feature_ *feature = sjx_missing_feature_();
    *missing = feature->name;
    return feature->level - 1;
}
