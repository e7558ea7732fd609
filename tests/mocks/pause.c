/* Preloaded, it gives every interface link pause, which veth lacks. Setting it runs $ON_PAUSE with
 * the interface's name as $NETDEV, in place of what a driver does to the link. */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct ethtool_pauseparam held[256];

int ioctl(int fd, unsigned long request, struct ifreq *interface) {
    if (request != SIOCETHTOOL)
        return syscall(SYS_ioctl, fd, request, interface);
    struct ethtool_pauseparam *given = (void *)interface->ifr_data;
    if (given->cmd != ETHTOOL_GPAUSEPARAM && given->cmd != ETHTOOL_SPAUSEPARAM)
        return syscall(SYS_ioctl, fd, request, interface);
    struct ethtool_pauseparam *own = &held[if_nametoindex(interface->ifr_name) % 256];
    if (given->cmd == ETHTOOL_GPAUSEPARAM) {
        *given = *own;
        return 0;
    }
    *own = *given;
    setenv("NETDEV", interface->ifr_name, 1);
    return system(getenv("ON_PAUSE")) == 0 ? 0 : -1;
}
