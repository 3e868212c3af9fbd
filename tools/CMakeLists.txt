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
