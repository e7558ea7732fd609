/* A stand-in for libibverbs on NICs that have completion timestamps, which Soft-RoCE lacks.
 *
 * It is built on the real header. Device N has the address 127.1.0.N, and datagrams travel as UDP.
 * Each device's clock has its own offset and wraps at 32 bits, and by those clocks a packet takes
 * exactly WIRE_NS. A provider's rules for polling are those of ibv_create_cq_ex(3).
 *
 * With LATE_SENDS set, a send is stamped after its reply has come. With NO_TIMED_QPS set, a queue
 * pair on a timed completion queue is refused, as some mlx5 firmware does.
 *
 * A sniffer gets two frames as soon as it starts, of 60 and of 9000 bytes, each filled with its length's
 * low byte. */
#include <arpa/inet.h>
#include <assert.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#undef ibv_reg_mr

enum { DEVICES = 128, DEPTH = 1024, KHZ = 156250, WIRE_NS = 7000 };

struct entry { uint64_t id, ns; uint32_t len; };
struct packet { uint64_t ns; uint8_t tos, payload[4096]; };

struct nic {
    struct ibv_cq_ex cq;
    struct ibv_comp_channel channel;
    int number, is_polling, is_sniffing;
    struct entry sent[DEPTH], current;
    struct { uint64_t id; uint8_t *bytes; } posted[DEPTH];
    unsigned sent_in, sent_out, posted_in, posted_out;
    struct verbs_context verbs;
};

static struct nic *nic_of(struct ibv_context *context) {
    return (void *)((char *)context - offsetof(struct nic, verbs.context));
}

static struct sockaddr_in address(int number) {
    return (struct sockaddr_in){AF_INET, htons(4791), {htonl(0x7f010000 + number)}, {0}};
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    struct nic *nic = nic_of(qp->context);
    struct ibv_ah_attr *route = (void *)request->wr.ud.ah;
    struct sockaddr_in peer = address(route->grh.dgid.raw[15]);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct packet packet = {now.tv_sec * 1000000000ull + now.tv_nsec, route->grh.traffic_class, {0}};
    uint64_t late_ns = getenv("LATE_SENDS") ? 1000000000 : 0;
    size_t len = request->sg_list->length;
    memcpy(packet.payload, (void *)request->sg_list->addr, len);
    len += offsetof(struct packet, payload);
    sendto(nic->channel.fd, &packet, len, 0, (void *)&peer, sizeof peer);
    nic->sent[nic->sent_in++ % DEPTH] = (struct entry){request->wr_id, packet.ns + late_ns, 0};
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad) {
    struct nic *nic = nic_of(qp->context);
    nic->posted[nic->posted_in % DEPTH].id = request->wr_id;
    nic->posted[nic->posted_in++ % DEPTH].bytes = (void *)request->sg_list->addr;
    return 0;
}

static int receive(struct nic *nic) {
    struct packet packet;
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;
    if (nic->posted_in == nic->posted_out)
        return ENOENT;
    ssize_t len = recvfrom(nic->channel.fd, &packet, sizeof packet, MSG_DONTWAIT, (void *)&peer, &size);
    if (len < 0)
        return ENOENT;
    len -= offsetof(struct packet, payload);
    unsigned at = nic->posted_out++ % DEPTH;
    uint8_t *ip = nic->posted[at].bytes + 20;
    ip[1] = packet.tos;
    ip[8] = 64;
    memcpy(ip + 12, &peer.sin_addr, 4);
    memcpy(ip + 20, packet.payload, len);
    nic->current = (struct entry){nic->posted[at].id, packet.ns + WIRE_NS, 40 + len};
    return 0;
}

static int next_poll(struct ibv_cq_ex *cq) {
    struct nic *nic = (void *)cq;
    assert(nic->is_polling);
    if (nic->sent_out != nic->sent_in)
        nic->current = nic->sent[nic->sent_out++ % DEPTH];
    else if (receive(nic))
        return ENOENT;
    cq->wr_id = nic->current.id;
    return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes) {
    struct nic *nic = (void *)cq;
    assert(!nic->is_polling && !attributes->comp_mask);
    nic->is_polling = 1;
    int code = next_poll(cq);
    nic->is_polling = !code;
    return code;
}

static void end_poll(struct ibv_cq_ex *cq) {
    struct nic *nic = (void *)cq;
    assert(nic->is_polling);
    nic->is_polling = 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completion) {
    struct nic *nic = (void *)cq;
    if (start_poll(&nic->cq, &(struct ibv_poll_cq_attr){0}))
        return 0;
    *completion = (struct ibv_wc){.wr_id = nic->current.id, .byte_len = nic->current.len, .src_qp = 17};
    end_poll(&nic->cq);
    return 1;
}

static uint64_t read_stamp(struct ibv_cq_ex *cq) {
    struct nic *nic = (void *)cq;
    return (uint32_t)((unsigned __int128)nic->current.ns * KHZ / 1000000 + nic->number * 0x9e3779b9ull);
}

static uint32_t read_len(struct ibv_cq_ex *cq) { return ((struct nic *)cq)->current.len; }
static uint32_t read_qp(struct ibv_cq_ex *cq) { return 17; }
static int notify(struct ibv_cq *cq, int solicited) { return 0; }

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *wanted) {
    struct nic *nic = nic_of(context);
    assert(wanted->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP && wanted->channel == &nic->channel);
    nic->cq = (struct ibv_cq_ex){
        .start_poll = start_poll, .next_poll = next_poll, .end_poll = end_poll,
        .read_byte_len = read_len, .read_src_qp = read_qp, .read_completion_ts = read_stamp};
    return &nic->cq;
}

static int query(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                 struct ibv_device_attr_ex *device, size_t size) {
    assert(size >= offsetof(struct ibv_device_attr_ex, device_cap_flags_ex));
    device->completion_timestamp_mask = UINT32_MAX;
    device->hca_core_clock = KHZ;
    return 0;
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *rule) {
    struct nic *nic = nic_of(qp->context);
    assert(qp->qp_type == IBV_QPT_RAW_PACKET && qp->state == IBV_QPS_RTR);
    assert(rule->type == IBV_FLOW_ATTR_SNIFFER && rule->size == sizeof *rule && rule->port == 1);
    assert(!rule->comp_mask && !rule->num_of_specs && !rule->flags && nic->posted_in >= 2);
    for (uint32_t len = 60; len <= 9000; len += 8940) {
        unsigned at = nic->posted_out++;
        memset(nic->posted[at].bytes, len, len);
        nic->sent[nic->sent_in++] = (struct entry){nic->posted[at].id, 0, len};
    }
    nic->is_sniffing = 1;
    return (void *)nic;
}

static int destroy_flow(struct ibv_flow *flow) { return ((struct nic *)flow)->is_sniffing = 0; }

struct ibv_device **ibv_get_device_list(int *count) {
    struct ibv_device **list = calloc(DEVICES, sizeof *list);
    for (*count = 0; *count < DEVICES; ++*count) {
        list[*count] = calloc(1, sizeof **list);
        sprintf(list[*count]->name, "mlx5_%d", *count);
    }
    return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct nic *nic = calloc(1, sizeof *nic);
    int room = 8 << 20;
    nic->number = atoi(device->name + strlen("mlx5_"));
    struct sockaddr_in own = address(nic->number);
    nic->channel.fd = socket(AF_INET, SOCK_DGRAM, 0);
    setsockopt(nic->channel.fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
    nic->verbs = (struct verbs_context){
        .sz = sizeof nic->verbs, .create_cq_ex = create_cq_ex, .query_device_ex = query,
        .ibv_create_flow = create_flow, .ibv_destroy_flow = destroy_flow,
        .context = {.abi_compat = __VERBS_ABI_IS_EXTENDED,
                    .ops = {.poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv, .req_notify_cq = notify}}};
    return bind(nic->channel.fd, (void *)&own, sizeof own) ? NULL : &nic->verbs.context;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    if (getenv("NO_TIMED_QPS") && nic_of((void *)domain)->cq.start_poll)
        return errno = EOPNOTSUPP, NULL;
    struct ibv_qp *qp = calloc(1, sizeof *qp);
    qp->context = (void *)domain;
    qp->qp_num = 17;
    qp->qp_type = wanted->qp_type;
    return qp;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *route) {
    return memcpy(malloc(sizeof *route), route, sizeof *route);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *bytes, size_t len, int access) {
    return calloc(1, sizeof(struct ibv_mr));
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *own,
                             struct ibv_comp_channel *channel, int vector) {
    return (void *)&nic_of(context)->cq;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) { return &nic_of(context)->channel; }
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return (void *)context; }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
int ibv_close_device(struct ibv_context *context) { return close(nic_of(context)->channel.fd); }
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) { qp->state = attributes->qp_state; return 0; }
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **own) { return 0; }
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}
void ibv_free_device_list(struct ibv_device **list) {}
int ibv_destroy_ah(struct ibv_ah *handle) { free(handle); return 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { assert(!nic_of(qp->context)->is_sniffing); return 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return 0; }
int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return 0; }
int ibv_dereg_mr(struct ibv_mr *region) { return 0; }
int ibv_dealloc_pd(struct ibv_pd *domain) { return 0; }
