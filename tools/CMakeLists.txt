find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bench/*.c)
add_executable(stepjit_bench ${sources})
target_link_libraries(stepjit_bench PRIVATE stepjit_objects ${CMAKE_DL_LIBS} m)
add_dependencies(stepjit_bench char_gpt)
target_compile_definitions(stepjit_bench PRIVATE BENCH_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/bench")

file(GLOB sources CONFIGURE_DEPENDS fuzz/*.c)
add_executable(stepjit_fuzz ${sources})
target_link_libraries(stepjit_fuzz PRIVATE stepjit_objects ${CMAKE_DL_LIBS})

pkg_check_modules(SLEEF QUIET IMPORTED_TARGET sleef)
if(SLEEF_FOUND AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_executable(stepjit_ulps EXCLUDE_FROM_ALL ulps/main.c ulps/exact.c)
    target_link_libraries(stepjit_ulps PRIVATE stepjit_objects PkgConfig::SLEEF)
    target_compile_options(stepjit_ulps PRIVATE -mavx2)
endif()

if(STEPJIT_SANITIZE)
    foreach(reader archive graph safetensors cache)
        add_executable(fuzz_${reader} fuzz/readers/${reader}.c)
        target_link_libraries(fuzz_${reader} PRIVATE stepjit_objects -fsanitize=fuzzer)
    endforeach()
    target_link_libraries(fuzz_archive PRIVATE ZLIB::ZLIB)
endif()

# The examples of the operator table, for the tests and for `tools/dev operators`.
add_executable(stepjit_operators EXCLUDE_FROM_ALL operators/main.c operators/cases.c operators/notation.c
    operators/manual.c)
target_link_libraries(stepjit_operators PRIVATE stepjit_objects)

foreach(example fashion_mlp fashion_cnn)
    add_executable(${example} examples/${example}.c examples/fashion.c)
    target_link_libraries(${example} PRIVATE stepjit ZLIB::ZLIB)
endforeach()

if(TARGET stepjit_mpi)
    add_executable(fashion_mpi examples/fashion_mpi.c examples/fashion.c)
    target_link_libraries(fashion_mpi PRIVATE stepjit_mpi ZLIB::ZLIB)
    add_executable(mpi_overlap EXCLUDE_FROM_ALL bench/mpi/overlap.c mpi/transport.c)
    set_source_files_properties(mpi/transport.c PROPERTIES COMPILE_DEFINITIONS sj_communicator_create=create_timed)
    target_include_directories(mpi_overlap PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(mpi_overlap PRIVATE stepjit MPI::MPI_C Threads::Threads)
endif()

add_executable(char_gpt examples/char_gpt.c)
target_compile_definitions(char_gpt PRIVATE SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")
target_link_libraries(char_gpt PRIVATE stepjit m)

add_executable(gpt2_finetune examples/gpt2/finetune.c)
# These export the steps of the examples for devices.
add_executable(sensor_steps examples/cortex_m/sensor_steps.c)
add_executable(spirals_step examples/browser/spirals_step.c)
foreach(example gpt2_finetune sensor_steps spirals_step)
    target_link_libraries(${example} PRIVATE stepjit)
endforeach()
