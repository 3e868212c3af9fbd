find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
add_executable(stepjit_cli ${sources})
set_target_properties(stepjit_cli PROPERTIES OUTPUT_NAME stepjit)
target_link_libraries(stepjit_cli PRIVATE stepjit_objects)

add_executable(fashion_mlp examples/fashion_mlp.c examples/fashion.c)
target_link_libraries(fashion_mlp PRIVATE stepjit ZLIB::ZLIB)

file(GLOB sources CONFIGURE_DEPENDS bench/*.c)
add_executable(stepjit_bench ${sources})
target_link_libraries(stepjit_bench PRIVATE stepjit_objects)

# The examples of the operator table, for the tests and for `tools/dev operators`.
add_executable(stepjit_operators EXCLUDE_FROM_ALL operators/main.c operators/cases.c operators/notation.c
    operators/manual.c)
target_link_libraries(stepjit_operators PRIVATE stepjit_objects)
