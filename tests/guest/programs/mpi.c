// An all-reduce through MPI.
#include <mpi.h>
#include <stdio.h>

enum { VALUES = 16384 };

int main(int count, char **arguments) {
    static int own[VALUES], sums[VALUES];
    int rank, ranks;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int at = 0; at < VALUES; at++)
        own[at] = rank + 1;
    for (int round = 0; round < 3; round++)
        MPI_Allreduce(own, sums, VALUES, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("sum %d of %d ranks\n", sums[VALUES - 1], ranks);
    return MPI_Finalize();
}
