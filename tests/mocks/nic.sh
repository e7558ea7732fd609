# shellcheck shell=sh
# The tools that the boot script calls, over NICs whose state is in files under $mock.
#
# dcb answers as iproute2 6.1 does (dcb/dcb.c, dcb_app.c, dcb_pfc.c), and the drivers act as in
# Linux 6.12 (mlx5's en_dcbnl.c; bnxt_dcb.c; ice_dcb_nl.c; ionic_ethtool.c).
# Each change goes to $mock/log.
# A file $mock/NETDEV.QUIRK gives a link a quirk: bnxt, ice, ionic, deaf, firmware, no-pfc or broken.
: "${mock:?}" "${tree:?}"

mock_has() { [ -e "$mock/$1.$2" ]; }
mock_get() { cat "$mock/$1.$2" 2>/dev/null || echo "$3"; }
mock_log() { echo "$*" >> "$mock/log"; }

dcb() {
    mock_numeric=
    [ "$1" = -N ] && mock_numeric=yes && shift
    mock_command="$1 $2" mock_link=$4
    if mock_has "$mock_link" ionic; then
        echo "Attribute read: Operation not supported" >&2
        return 1
    fi
    [ "$2" = show ] || mock_log "dcb $*"
    shift 4
    case $mock_command in
        'pfc show') printf 'pfc-cap 8 macsec-bypass off delay 7 \nprio-pfc %s\n' "$(mock_get "$mock_link" pfc "$(mock_pfc)")" ;;
        'pfc set') mock_set_pfc "$@" ;;
        'ets show') mock_show_ets "$@" ;;
        'ets set') echo "$*" | sed 's/ \([tp]\)/\n\1/g' > "$mock/$mock_link.ets" ;;
        'app show') mock_show_table ;;
        'app flush') rm -f "$mock/$mock_link.app" ;;
        'app replace') shift && mock_replace "$@" ;;
        *) return 1 ;;
    esac
}

mock_pfc() {
    for mock_priority in 0 1 2 3 4 5 6 7; do
        case " $* " in
            *" $mock_priority:on "*) printf '%s:on ' $mock_priority ;;
            *) printf '%s:off ' $mock_priority ;;
        esac
    done
}

mock_show_ets() {
    for mock_table; do
        grep -s "^$mock_table " "$mock/$mock_link.ets" || echo "$mock_table 0:0 1:0 2:0 3:0 4:0 5:0 6:0 7:0"
    done
}

mock_set_pfc() {
    mock_has "$mock_link" bnxt && ! mock_has "$mock_link" ets && return 1
    mock_has "$mock_link" no-pfc && return 1
    mock_has "$mock_link" firmware && return 0
    mock_pfc "$@" > "$mock/$mock_link.pfc"
    echo 0 > "$mock/$mock_link.since"
}

mock_show_table() {
    mock_has "$mock_link" app || return 0
    mock_names='s/^26:/AF31:/; s/^48:/CS6:/'
    [ -z "$mock_numeric" ] || mock_names=
    echo "dscp-prio $(sort -n "$mock/$mock_link.app" | sed "$mock_names" | tr '\n' ' ')"
}

# It returns 0 whatever the driver says.
mock_replace() {
    if mock_has "$mock_link" deaf; then
        echo "Could not add new APP entries" >&2
        return 0
    fi
    if mock_has "$mock_link" ice && ! mock_has "$mock_link" app; then
        printf 'tc-tsa 0:ets 1:ets 2:ets 3:ets\ntc-bw 0:100 1:0 2:0 3:0\n' > "$mock/$mock_link.ets"
    fi
    touch "$mock/$mock_link.app"
    for mock_entry; do
        sed -i "/^${mock_entry%:*}:/d" "$mock/$mock_link.app"
        echo "$mock_entry" >> "$mock/$mock_link.app"
    done
}

# ionic shows PFC as "on" too.
ethtool() {
    if [ "$1" = -a ]; then
        printf 'Pause parameters for %s:\nAutonegotiate:\toff\n' "$2"
        printf 'RX:\t\t%s\nTX:\t\t%s\nRX negotiated: on\n' "$(mock_get "$2" rx on)" "$(mock_get "$2" tx on)"
        return
    fi
    mock_log "ethtool $*"
    mock_link=$2
    shift 2
    while [ $# -gt 0 ]; do
        echo "$2" > "$mock/$mock_link.$1"
        shift 2
    done
}

# A toggled link shows its carrier for one more second, and has it again after five.
sleep() {
    for mock_clock in "$mock"/*.since; do
        [ -e "$mock_clock" ] || continue
        mock_link=$(basename "$mock_clock" .since)
        mock_since=$(($(cat "$mock_clock") + $1))
        echo $mock_since > "$mock_clock"
        if [ $mock_since = 2 ]; then
            echo 0 > "$tree/sys/class/net/$mock_link/carrier"
            mock_log "$mock_link down"
        elif [ $mock_since = 5 ] && ! mock_has "$mock_link" broken; then
            echo 1 > "$tree/sys/class/net/$mock_link/carrier"
            mock_log "$mock_link up"
        fi
    done
}

modprobe() { :; }
udevadm() { mock_log "udevadm $*"; }
