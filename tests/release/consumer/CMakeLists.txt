# A user's project. tools/release/packaging copies it, with the demo's sources, out of the checkout.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(stepjit GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
    FetchContent_MakeAvailable(stepjit)
else()
    find_package(stepjit 0.1 REQUIRED OPTIONAL_COMPONENTS mpi)
endif()
find_package(ZLIB REQUIRED)

add_executable(demo fashion_mlp.c fashion.c)
target_link_libraries(demo PRIVATE stepjit::stepjit ZLIB::ZLIB)

add_executable(static step.cpp)
target_compile_features(static PRIVATE cxx_std_20)
target_link_libraries(static PRIVATE stepjit::static)

add_executable(exported exported.c)
stepjit_add_step(exported GRAPH twice.fx)

if(TARGET stepjit::mpi)
    add_executable(mpi_demo fashion_mpi.c fashion.c)
    target_link_libraries(mpi_demo PRIVATE stepjit::mpi ZLIB::ZLIB)
endif()
