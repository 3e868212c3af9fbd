# libstepjit_mpi is apart from libstepjit, so that only programs that use MPI need it.
add_library(stepjit_mpi SHARED transport.c)
set_target_properties(stepjit_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
    C_VISIBILITY_PRESET hidden)
target_link_libraries(stepjit_mpi PUBLIC stepjit MPI::MPI_C)
add_library(stepjit::mpi ALIAS stepjit_mpi)
