// A communicator on MPI. It is in a library of its own, libstepjit_mpi, which is built where MPI is found.
#ifndef STEPJIT_MPI_H
#define STEPJIT_MPI_H

#include <mpi.h>
#include <stepjit/distributed.h>

// Every rank of `comm`, which is no intercommunicator, calls this after MPI_Init_thread with
// MPI_THREAD_FUNNELED or more. At that level only the main thread may use the result. A collective fails once
// it has been waited for `timeout` seconds; end the job with MPI_Abort then. MPI reduces no f16 or bf16.
// It works on a duplicate of `comm`. End it with sj_communicator_destroy.
SJ_API sj_communicator *sj_mpi_communicator_create(MPI_Comm comm, double timeout);

#endif
