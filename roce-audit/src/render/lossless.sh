status=0
net=/sys/class/net
awaited=/run/roce-lossless
export LC_ALL=C
# A restart must not stop a link between pause and PFC. Every wait here is bounded.
trap '' TERM

note() { printf 'roce-lossless: %s\n' "$*" >&2; }
fail() { note "$@"; status=1; }
value() { cat "$1" 2>/dev/null; }
target() { [ -L "$1" ] && basename "$(readlink "$1")"; }

# 0: down. 1: up, also in its bond's view. 2: also collecting and distributing under LACP.
readiness() {
    case $(value "$net/$1/carrier"):$(value "$net/$1/bonding_slave/mii_status") in
        1: | 1:up) ;;
        *) echo 0; return ;;
    esac
    partner=$(value "$net/$1/bonding_slave/ad_partner_oper_port_state")
    case $partner in
        '' | *[!0-9]*) echo 1 ;;
        *) echo $((1 + ((partner & 48) == 48))) ;;
    esac
}

# Whether a member that was taken down, by this run or an earlier one, is as it was before.
is_back() {
    [ "$(readiness "$1")" -ge "$(value "$awaited/link-$1")" ]
}

# Fails if member $1 of bond $2 must not go down now. Otherwise it notes how the member is.
may_interrupt() {
    before=$(readiness "$1")
    [ "$before" != 0 ] || return 0
    for mark in "$awaited"/link-*; do
        other=${mark#"$awaited"/link-}
        if [ "$other" != "$1" ] && [ "$(target "$net/$other/master")" = "$2" ] && ! is_back "$other"; then
            fail "$1 is left as it is, as $other of its bond is not back"
            return 1
        fi
    done
    if ! mkdir -p "$awaited" || ! echo "$before" > "$awaited/link-$1"; then
        fail "$1 is left as it is, as $awaited cannot be written"
        return 1
    fi
}

# Carrier may still show just after the change, so it must hold for two seconds.
wait_for() {
    [ -e "$awaited/link-$1" ] || return 0
    waited=0
    steady=0
    while [ "$steady" -lt 2 ]; do
        sleep 1
        waited=$((waited + 1))
        if is_back "$1"; then
            steady=$((steady + 1))
        elif [ "$waited" -ge 60 ]; then
            fail "$1 did not come back within $waited seconds"
            return
        else
            steady=0
        fi
    done
    rm -f "$awaited/link-$1"
}

# The application table's entries for DSCP $2, one on each line.
entries() {
    dcb -N app show dev "$1" dscp-prio | tr ' ' '\n' | grep -E "^$2:"
}

# Sets the variables that say what the link's driver wants.
choose() {
    first_ets='' later_ets='' keeps_cnp=''
    case $(target "$net/$1/device/driver") in
        @DRIVERS@
    esac
    # The vendor's package ties its CNP class to a strict queue.
    if [ -n "$keeps_cnp" ] && own=$(entries "$1" @CNP_DSCP@); then
        classes="${classes@WITHOUT_CNP@} ${own##*[!0-9:]}"
    fi
}

# With no classes it is to trust PCP, which takes an empty table.
has_classes() {
    if [ -z "$classes" ]; then
        ! entries "$1" '[0-9]+' > /dev/null
        return
    fi
    for class in $classes; do
        [ "$(entries "$1" "${class%:*}")" = "$class" ] || return 1
    done
}

lacks_ets() {
    [ -n "$first_ets" ] || return 1
    dcb ets show dev "$1" tc-bw prio-tc | grep -q ':[1-9]' || return 0
    # In class 0, PFC would make all ordinary traffic lossless.
    echo '@PFC_SHOWN@' | grep -q '@LOSSLESS@:on' &&
        dcb ets show dev "$1" prio-tc | grep -v ' 0:[1-9]' | grep -q ' @LOSSLESS@:0'
}

starves() {
    @STARVES@
}

set_ets() {
    # shellcheck disable=SC2086
    dcb ets set dev "$1" $2 || fail "$1 refused ETS"
}

has_pfc() {
    dcb pfc show dev "$1" | grep -q '@PFC_SHOWN@'
}

# The directions in which link pause must give way to PFC, as ethtool takes them.
pause_in_the_way() {
    @FIND_PAUSE@
}

# ice maps a DSCP only once, and "replace" adds before it deletes.
remap_classes() {
    for class in $classes; do
        old=$(entries "$1" "${class%:*}") || continue
        [ "$old" != "$class" ] || continue
        # shellcheck disable=SC2086
        dcb app del dev "$1" dscp-prio $old && dcb app add dev "$1" dscp-prio "$class"
        # shellcheck disable=SC2086
        entries "$1" "${class%:*}" > /dev/null || dcb app add dev "$1" dscp-prio $old
    done
}

set_classes() {
    has_classes "$1" && return
    if [ -z "$classes" ]; then
        dcb app flush dev "$1" dscp-prio
    else
        # shellcheck disable=SC2086
        dcb app replace dev "$1" dscp-prio $classes
        has_classes "$1" || remap_classes "$1"
    fi
    # In iproute2 6.1, dcb_cmd_app_replace returns 0 even if the driver refuses.
    has_classes "$1" || fail "$1 refused the priorities of the DSCPs"
}

set_flow_control() {
    if [ -n "$2" ]; then
        ethtool -A "$1" rx off tx off || fail "$1 refused to turn link pause off"
    fi
    has_pfc "$1" && return
    dcb pfc set dev "$1" prio-pfc @PFC_SWITCHES@ || status=1
    has_pfc "$1" && return
    fail "$1 refused PFC"
    # A link must not be left with neither.
    # shellcheck disable=SC2086
    [ -z "$2" ] || ethtool -A "$1" $2 || fail "$1 has neither link pause nor PFC"
}

set_link() {
    # Without dcbnl, ethtool could only turn the PFC of a vendor's tool into link pause.
    if ! answer=$(dcb pfc show dev "$1" 2>&1); then
        case $answer in
            *'not supported'* | 'Attribute not found'*) note "$1 has no dcbnl: set its PFC with the vendor's tool" ;;
            *) fail "$1: $answer" ;;
        esac
        return
    fi
    paused=$(pause_in_the_way "$1")
    choose "$1"
    if has_classes "$1" && has_pfc "$1" && [ -z "$paused" ] && ! lacks_ets "$1" && ! starves "$1"; then
        return
    fi
    # The link can go down now, so the members of a bond take turns.
    if master=$(target "$net/$1/master"); then
        may_interrupt "$1" "$master" || return
    fi
    ! lacks_ets "$1" || set_ets "$1" "$first_ets"
    set_classes "$1"
    ! starves "$1" || set_ets "$1" "$later_ets"
    set_flow_control "$1" "$paused"
    [ -z "$master" ] || wait_for "$1"
}

# Only NVIDIA's OFED driver has these; elsewhere the firmware decides.
set_dcqcn() {
    ecn=$net/$1/ecn
    [ -d "$ecn" ] || return 0
    @DCQCN@
    echo @CNP_DSCP@ > "$ecn/roce_np/cnp_dscp" || status=1
    echo @CNP_PRIORITY@ > "$ecn/roce_np/cnp_802p_prio" || status=1
}

set_port() {
    cm=/sys/kernel/config/rdma_cm/$device
    made=
    if [ ! -d "$cm" ] && mkdir "$cm"; then
        made=yes
    fi
    echo @TOS@ > "$cm/ports/$number/default_roce_tos" || status=1
    [ -z "$made" ] || rmdir "$cm" || status=1
    @FORCE_CLASS@
}

# A software device has no bus address, so its word for its interface $2 is taken.
owns() {
    if [ -n "$address" ]; then
        [ "$(target "$net/$1/device")" = "$address" ]
    else
        [ "$1" = "$2" ] || [ -d "$net/$2/bonding" ]
    fi
}

# When a card bonds its ports, one RDMA device replaces those of all its functions.
spans() {
    case $device in *bond*) return 0 ;; esac
    its_address=$(target "$net/$1/device") || return 1
    [ "${its_address%.*}" = "${address%.*}" ] && [ -z "$(ls "$net/$1/device/infiniband" 2>/dev/null)" ]
}

# Prints the device's own links, given what the kernel calls its interface. That name may be from
# another network namespace, and mean another interface here.
links_of() {
    [ -n "$1" ] && [ -d "$net/$1" ] || return 1
    if ! members=$(value "$net/$1/bonding/slaves"); then
        owns "$1" "$1" || return 1
        bond=$(target "$net/$1/master") && members=$(value "$net/$bond/bonding/slaves") || members=$1
    fi
    owns_one=
    found=
    for member in $members; do
        if owns "$member" "$1"; then
            owns_one=yes
        elif ! spans "$member"; then
            continue
        fi
        found="$found $member"
    done
    [ -n "$owns_one" ] && printf '%s\n' "$found"
}

# The interface that sits on the device's bus address, for a port whose GIDs name none.
on_the_bus() {
    set -- "$base"/device/net/*
    [ "$number" -le $# ] && shift $((number - 1)) && basename "$1"
}

# Among the representors of an eSwitch, it is the one that is named p0 or p1.
uplink() {
    for candidate in "$base"/device/net/*; do
        grep -qsxE 'p[0-9]+' "$net/${candidate##*/}/phys_port_name" && basename "$candidate" && return
    done
}

[ -d /sys/module/rdma_cm ] || modprobe rdma_cm || status=1
for port in /sys/class/infiniband/*/ports/*; do
    grep -qsx Ethernet "$port/link_layer" || continue
    number=${port##*/}
    base=${port%/ports/*}
    device=${base##*/}
    @EXCLUDE@
    # iWARP is on Ethernet too.
    grep -qs RNIC "$base/node_type" && continue
    if [ -e "$base/hw_counters/rp_cnp_handled" ]; then
        # In switchdev mode its ports are those of the eSwitch, and have no GIDs.
        [ "$number" = 1 ] || continue
        named=$(uplink)
        spare=
    else
        set_port
        named=$(value "$port/gid_attrs/ndevs/0")
        spare=$(on_the_bus)
    fi
    # The link of a virtual function belongs to its physical function.
    [ -e "$base/device/physfn" ] && continue
    address=$(target "$base/device")
    if ! links=$(set -f; links_of "$named" || links_of "$spare"); then
        note "the interface of $device is not in this network namespace, so its link is left alone"
        continue
    fi
    set -f
    for link in $links; do
        set +f
        set_link "$link"
        set_dcqcn "$link"
    done
    set +f
done
exit "$status"
