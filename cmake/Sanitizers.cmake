# STEPJIT_SANITIZE: everything under AddressSanitizer, LeakSanitizer and UBSan, with the counters that guide libFuzzer.
if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "STEPJIT_SANITIZE needs clang, for libFuzzer.")
endif()

# Releases are called as void (*)(void *), and generated code has no signature to check: hence no 'function'.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -O1 -gline-tables-only -fno-omit-frame-pointer)
add_link_options(${sanitizers})

# Following comparisons would slow the tests down, so only the readers do it.
file(GLOB readers lib/text/*.c lib/tensor/stored.c jit/runtime/disk.c)
file(GLOB_RECURSE behind_readers lib/*.c)
set_source_files_properties(${behind_readers} PROPERTIES
    COMPILE_OPTIONS -fsanitize-coverage=inline-8bit-counters,pc-table)
set_source_files_properties(${readers} PROPERTIES
    COMPILE_OPTIONS -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
