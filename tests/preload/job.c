/* Asks for class 7 in every way, as a program or as a plug-in. */
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef WITHOUT_LIBRARY
#pragma weak ibv_modify_qp
#pragma weak ibv_create_ah
#pragma weak rdma_resolve_route
#endif

/* A copy that ends the process if it is written to, or read past its end. */
static void *guarded(const void *structure, size_t size) {
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *copy = memcpy(pages + page - size, structure, size);
    mprotect(pages, page, PROT_READ);
    mprotect(pages + page, page, PROT_NONE);
    return copy;
}

static void report(long result) {
    printf("result=%ld errno=%d\n", result, errno);
    errno = 0;
}

int run(void) {
    struct ibv_ah_attr path = {.grh.traffic_class = 7, .port_num = 2};
    struct ibv_qp_attr attributes = {
        .ah_attr = path, .alt_ah_attr = path, .dest_qp_num = 9, .alt_timeout = 5, .rate_limit = 1000,
    };
    void *before_rate_limit = guarded(&attributes, offsetof(struct ibv_qp_attr, rate_limit));
    void *whole = guarded(&attributes, sizeof attributes);

    report(ibv_modify_qp(NULL, before_rate_limit, IBV_QP_AV));
    report(ibv_modify_qp(NULL, whole, IBV_QP_AV | IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT));
    report(ibv_modify_qp(NULL, whole, IBV_QP_STATE));
    report((long)ibv_create_ah(NULL, guarded(&path, sizeof path)));
    report(rdma_resolve_route(NULL, 500));
#ifdef FROM_THE_FUTURE
    ibv_modify_qp(NULL, whole, IBV_QP_AV | 1 << 30);
    ibv_modify_qp(NULL, whole, IBV_QP_AV | 1 << 30);
#endif
    return 0;
}

int main(void) {
    return run();
}
