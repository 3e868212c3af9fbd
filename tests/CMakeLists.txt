pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.c jit/*.c tools/*.c release/*_test.c support/*.c)
foreach(name cases manual notation)
    list(APPEND sources ${PROJECT_SOURCE_DIR}/tools/operators/${name}.c)
endforeach()
add_executable(stepjit_tests ${sources} ${PROJECT_SOURCE_DIR}/tools/fuzz/cpus.c
    ${PROJECT_SOURCE_DIR}/tools/fuzz/fences.c ${PROJECT_SOURCE_DIR}/tools/ulps/exact.c)
target_link_libraries(stepjit_tests PRIVATE stepjit_objects PkgConfig::CRITERION)
target_compile_definitions(stepjit_tests PRIVATE TESTS_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}"
    PROGRAMS_DIRECTORY="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
# support/starve.c stands between the library and its memory.
foreach(name malloc calloc realloc mmap arena_allocate arena_copy arena_string arena_own)
    target_link_options(stepjit_tests PRIVATE LINKER:--wrap=${name})
endforeach()
stepjit_ask_llvm(llvm_programs --bindir) # an older LLVM cannot read the IR of a newer one
set_property(SOURCE jit/aot/training_test.c PROPERTY COMPILE_DEFINITIONS LLVM_PROGRAMS="${llvm_programs}")
target_compile_options(stepjit_tests PRIVATE -O1 -Wno-missing-prototypes)

add_test(NAME criterion COMMAND stepjit_tests)
# Tests run more threads than there are cores, and never touch the user's cache.
set_tests_properties(criterion PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;STEPJIT_CACHE_DIR=")

if(STEPJIT_TOOLS)
    add_test(NAME fuzz COMMAND stepjit_fuzz 132)
    set_tests_properties(fuzz PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
    add_test(NAME demo COMMAND fashion_mlp)
    set_tests_properties(demo PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;STEPJIT_CACHE_DIR="
        PASS_REGULAR_EXPRESSION "of which 2 compiles.*test accuracy (8[7-9]|9[0-9])\\.[0-9]%\n$")
    add_test(NAME install COMMAND ${PROJECT_SOURCE_DIR}/tools/release/packaging ${PROJECT_BINARY_DIR} install)
endif()

# For `tools/dev targets`.
add_executable(target_steps EXCLUDE_FROM_ALL targets/export.c)
target_include_directories(target_steps PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(target_steps PRIVATE stepjit)

if(TARGET stepjit_mpi)
    add_executable(stepjit_mpi_tests mpi/transport.c)
    target_include_directories(stepjit_mpi_tests PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(stepjit_mpi_tests PRIVATE stepjit_mpi)
    # Two ranks of one thread, on shared memory and loopback alone, whoever runs them on however few cores.
    set(on_one_machine OMP_NUM_THREADS=1 STEPJIT_CACHE_DIR= OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
        OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_ALLOW_RUN_AS_ROOT=1
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1)
    function(stepjit_mpi_test name program expected)
        add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:${program}>)
        set_tests_properties(${name} PROPERTIES ENVIRONMENT "${on_one_machine}" TIMEOUT 60 PROCESSORS 2
            PASS_REGULAR_EXPRESSION "${expected}" FAIL_REGULAR_EXPRESSION "error|signal")
    endfunction()
    stepjit_mpi_test(mpi_transport stepjit_mpi_tests "passed")
    if(STEPJIT_TOOLS)
        stepjit_mpi_test(mpi_demo fashion_mpi "on 2 ranks.*test accuracy (8[5-9]|9[0-9])\\.[0-9]%")
    endif()
endif()
