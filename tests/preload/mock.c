/* Stands in for libibverbs and librdmacm, and prints what reaches it. */
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    printf("qp class=%d alternate=%d peer=%u last=%d rate=%u\n",
           attributes->ah_attr.grh.traffic_class, attributes->alt_ah_attr.grh.traffic_class,
           attributes->dest_qp_num, attributes->alt_timeout,
           mask & IBV_QP_RATE_LIMIT ? attributes->rate_limit : 0);
    errno = EDOM;
    return EDOM;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *path) {
    printf("ah class=%d port=%d\n", path->grh.traffic_class, path->port_num);
    errno = EDOM;
    return NULL;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t length) {
    if (level == RDMA_OPTION_ID && name == RDMA_OPTION_ID_TOS && length == 1)
        printf("cm class=%d\n", *(unsigned char *)value);
    return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms) {
    printf("route timeout=%d\n", timeout_ms);
    errno = EDOM;
    return -1;
}
