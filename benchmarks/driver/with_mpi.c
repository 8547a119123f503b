// The driver's calls on any MPI. Its default error handler ends the job, so no status is checked.

#include <mpi.h>

#include "library.h"

void library_start(int *rank, int *ranks) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, ranks);
}

void library_stop(void) { MPI_Finalize(); }

void *library_alloc(size_t bytes) {
  void *memory;
  MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &memory);
  return memory;
}

void library_sum(float *data, size_t count) {
  MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void library_max(double *data, size_t count) {
  MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}

void library_broadcast(float *data, size_t count, int root) {
  MPI_Bcast(data, (int)count, MPI_FLOAT, root, MPI_COMM_WORLD);
}

void library_barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

void library_register(tensor *tensors, size_t count) {
  for (size_t t = 0; t < count; t++)
    if (!tensors[t].data) tensors[t].data = library_alloc(tensors[t].count * sizeof(float));
}

void library_step(const tensor *tensors, size_t count) {
  for (size_t t = count; t-- > 0;) library_sum(tensors[t].data, tensors[t].count);
}
