// The driver's calls on any MPI. Its default error handler ends the job, so no status is checked.

#include <mpi.h>
#include <stdlib.h>

#include "library.h"

// Each rank's count, if reduce-scatters are to be made with the call that takes a list.
static int *parts;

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

// Libraries tune the two calls for a reduce-scatter separately, and either may be far the slower.
bool library_choose(collective operation, size_t bytes, int way) {
  free(parts);
  parts = NULL;
  if (operation != REDUCE_SCATTER || way != 1) return way == 0;
  int ranks;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (!(parts = calloc((size_t)ranks, sizeof *parts))) abort();
  for (int rank = 0; rank < ranks; rank++) parts[rank] = (int)(bytes / sizeof(float) / (size_t)ranks);
  return true;
}

void library_sum(void *data, size_t count, element type) {
  (void)type;
  MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void library_max(double *data, size_t count) {
  MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}

void library_broadcast(float *data, size_t count, int root) {
  MPI_Bcast(data, (int)count, MPI_FLOAT, root, MPI_COMM_WORLD);
}

void library_barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

void library_reduce_scatter(const float *input, float *output, size_t part) {
  if (parts) MPI_Reduce_scatter(input, output, parts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  else MPI_Reduce_scatter_block(input, output, (int)part, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void library_all_gather(float *data, size_t part) {
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, (int)part, MPI_FLOAT, MPI_COMM_WORLD);
}

void library_all_to_all(const float *input, float *output, size_t part) {
  MPI_Alltoall(input, (int)part, MPI_FLOAT, output, (int)part, MPI_FLOAT, MPI_COMM_WORLD);
}

void library_register(tensor *tensors, size_t count) {
  for (size_t t = 0; t < count; t++)
    if (!tensors[t].data) tensors[t].data = library_alloc(tensors[t].count * sizeof(float));
}

void library_step(const tensor *tensors, size_t count) {
  for (size_t t = count; t-- > 0;) library_sum(tensors[t].data, tensors[t].count, F32);
}
