/* A program that knows nothing of RDMA, and links nothing but its C library. */
#include <stdio.h>

int main(void) {
    puts("started");
    return 0;
}
