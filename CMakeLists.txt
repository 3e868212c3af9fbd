cmake_minimum_required(VERSION 3.25)
project(stepjit VERSION 0.1.0 DESCRIPTION "A compiler for CPU training steps" LANGUAGES C)

option(STEPJIT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(STEPJIT_TOOLS "Build the command line, the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(STEPJIT_PYTHON "Build the Python extension; pip turns this on" OFF)
option(STEPJIT_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
    -Wno-unused-parameter -Wno-missing-field-initializers -Wno-missing-braces -ffp-contract=off
    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=
    # What a TRY returns on failure reads no local that has changed.
    $<$<C_COMPILER_ID:GNU>:-Wno-clobbered> $<$<BOOL:${STEPJIT_WERROR}>:-Werror>)

include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)
include(cmake/AddStep.cmake)
if(STEPJIT_TOOLS)
    add_subdirectory(tools)
endif()
if(STEPJIT_PYTHON)
    add_subdirectory(tools/python)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT STEPJIT_PYTHON)
    include(cmake/Install.cmake)
endif()
if(STEPJIT_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
