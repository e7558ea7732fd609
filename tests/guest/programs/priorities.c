/* Preloaded, it gives every interface mlx5's counters of bytes by priority, which veth lacks. All that
 * an interface really carries is counted under the priority in $PRIORITY. */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PRIORITIES = 8, COUNTERS = 2 * PRIORITIES };

static const char *direction(int counter) { return counter < PRIORITIES ? "tx" : "rx"; }

static __u64 carried(const char *interface, int counter) {
    char path[80];
    __u64 bytes;
    snprintf(path, sizeof path, "/sys/class/net/%s/statistics/%s_bytes", interface, direction(counter));
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%llu", &bytes) != 1)
        abort();
    fclose(file);
    return bytes;
}

int ioctl(int fd, unsigned long request, struct ifreq *interface) {
    void *data = request == SIOCETHTOOL ? interface->ifr_data : NULL;
    struct ethtool_gstrings *names = data;
    struct ethtool_stats *values = data;
    switch (data ? *(__u32 *)data : 0) {
    case ETHTOOL_GSSET_INFO:
        ((struct ethtool_sset_info *)data)->data[0] = COUNTERS;
        return 0;
    case ETHTOOL_GSTRINGS:
        for (int at = 0; at < COUNTERS; at++)
            sprintf((char *)names->data + at * ETH_GSTRING_LEN, "%s_prio%d_bytes", direction(at), at % PRIORITIES);
        return 0;
    case ETHTOOL_GSTATS:
        for (int at = atoi(getenv("PRIORITY")); at < COUNTERS; at += PRIORITIES)
            values->data[at] = carried(interface->ifr_name, at);
        return 0;
    default:
        return syscall(SYS_ioctl, fd, request, interface);
    }
}
