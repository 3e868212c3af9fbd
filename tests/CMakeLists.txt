pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.c jit/*.c tools/*.c support/*.c)
foreach(name cases manual notation)
    list(APPEND sources ${PROJECT_SOURCE_DIR}/tools/operators/${name}.c)
endforeach()
add_executable(stepjit_tests ${sources} ${PROJECT_SOURCE_DIR}/tools/fuzz/cpus.c)
target_link_libraries(stepjit_tests PRIVATE stepjit_objects PkgConfig::CRITERION)
target_compile_definitions(stepjit_tests PRIVATE TESTS_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}"
    PROGRAMS_DIRECTORY="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
target_compile_options(stepjit_tests PRIVATE -O1 -Wno-missing-prototypes)

add_test(NAME criterion COMMAND stepjit_tests)
# Tests run more threads than there are cores, and never touch the user's cache.
set_tests_properties(criterion PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;STEPJIT_CACHE_DIR=")

if(STEPJIT_TOOLS)
    add_test(NAME fuzz COMMAND stepjit_fuzz 20)
    # This graph selects the last real before a guard page, in a function that is not optimized.
    add_test(NAME fuzz_select COMMAND stepjit_fuzz 1 10399)
    set_tests_properties(fuzz fuzz_select PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
    add_test(NAME demo COMMAND fashion_mlp)
    set_tests_properties(demo PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;STEPJIT_CACHE_DIR="
        PASS_REGULAR_EXPRESSION "of which 2 compiles.*test accuracy (8[7-9]|9[0-9])\\.[0-9]%\n$")
endif()
