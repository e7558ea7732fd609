//! Hosts a, b and c in one namespace, each with a Soft-RoCE device, joined by a bridge in another.
//!
//! Host N has 10.0.0.N and fd00::N, and on VLAN 100 10.0.100.N. The interface of c is a bond.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::Once;

use crate::support::*;

const SET_UP: &str = r#"
test -e /exchange/script
# Newer kernels have no such module, and need none.
modprobe -q crc32_generic || true
modprobe -a veth bridge bonding 8021q rdma_rxe rdma_ucm
mount -t configfs none /sys/kernel/config
sysctl -qw net.ipv4.conf.all.{accept_local=1,rp_filter=0,arp_ignore=1} net.ipv4.conf.default.rp_filter=0 net.ipv6.conf.default.accept_dad=0
ip netns add switch
ip -n switch link add fabric up type bridge mcast_snooping 0
# What one host sends to another must leave by its interface, though both are local.
for family in -4 -6; do ip $family rule add pref 1000 lookup local; ip $family rule del pref 0; done
for end in a0 b0 c1; do
    ip link add $end type veth peer name to-$end netns switch
    ip -n switch link set to-$end master fabric up
done
ip link add c0 type bond mode active-backup
ip link set c1 master c0
ip link set c0 up
address() { ip link set $1 up; ip addr add $2 dev $1; }
route() {
    table=$((table + 1))
    ip $1 route add $4 dev $2 src $3 table $table
    ip $1 rule add pref 100 iif lo to $4 lookup $table
    [ $1 = -4 ] || ip $1 rule add pref 100 oif $2 to $4 lookup $table
}
table=100 number=0
for host in a b c; do
    number=$((number + 1))
    address ${host}0 10.0.0.$number/24
    rdma link add rxe_$host type rxe netdev ${host}0
done
for pair in "a0 1 2" "b0 2 1"; do
    set -- $pair
    address $1 fd00::$2/64
    ip link add $1.100 link $1 type vlan id 100 egress-qos-map 0:3
    address $1.100 10.0.100.$2/24
    route -4 $1 10.0.0.$2 10.0.0.$3
    route -6 $1 fd00::$2 fd00::$3
    route -4 $1.100 10.0.100.$2 10.0.100.$3
done
ip route add 10.0.0.2 dev c0 src 10.0.0.3 table 90
ip rule add pref 50 iif lo from 10.0.0.3 lookup 90
ip route add 10.0.0.3 dev b0 src 10.0.0.2 table 91
ip rule add pref 100 iif lo to 10.0.0.3 lookup 91
"#;

pub fn set_up() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        sh(SET_UP);
        shift_numbers();
    });
}

/// Otherwise both ends would number their queue pairs alike, and a mix-up would not show.
fn shift_numbers() {
    let _ = Ran::of(&mut tool("ibv_rc_pingpong -d rxe_b -g 1 -p 1 127.0.0.1"));
}

/// Makes the three devices anew, under an `ib_core` that has these parameters.
pub fn reload_modules(parameters: &str) {
    const MODULES: &str = "ls /sys/module | grep -E '^(ib|rdma|iw)_' || true";
    set_up();
    wait_until("the modules to go", || {
        sh(&format!(
            "for device in $(ls /sys/class/infiniband); do rdma link del $device || true; done
            for module in $( ({MODULES}) | sort -r); do rmmod $module || true; done; {MODULES}"
        ))
        .is_empty()
    });
    sh(&format!(
        "modprobe ib_core {parameters}; modprobe -a rdma_rxe ib_uverbs rdma_ucm
        for host in a b c; do rdma link add rxe_$host type rxe netdev ${{host}}0; done"
    ));
    shift_numbers();
}

/// A server's command line and its client's.
pub struct Job(pub String, pub String);

impl Job {
    pub fn perftest(program: &str, options: &str) -> Self {
        let line = |device| format!("{program} -d {device} -F -s 256 -n 20 {options}");
        let to = |peer| Self(line("rxe_b"), format!("{} {peer}", line("rxe_a")));
        if options.contains("-R") { to("10.0.0.2").under("listen_first") } else { to("127.0.0.1") }
    }

    pub fn rping(from: &str, to: &str) -> Self {
        Self(format!("rping -s -a {to} -C 3"), format!("rping -c -a {to} -I {from} -C 3"))
    }

    pub fn fi_pingpong() -> Self {
        let line = |device| format!("fi_pingpong -p verbs -e msg -d {device} -I 10 -S 256");
        Self(line("rxe_b"), line("rxe_a") + " 127.0.0.1")
    }

    pub fn under(self, wrapper: &str) -> Self {
        Self(format!("{wrapper} {}", self.0), format!("{wrapper} {}", self.1))
    }

    pub fn start(&self) -> [Running; 2] {
        let server = Running::start(&mut tool(&self.0));
        let owner = server.pid();
        let listens = format!(
            "ss -Hltnp | grep -c pid={owner}, || rdma res show cm_id state LISTEN pid {owner} | \
             grep -c LISTEN"
        );
        wait_until(&self.0, || Ran::of(tool("sh -c").arg(&listens)).code == Some(0));
        [server, Running::start(&mut tool(&self.1))]
    }

    /// Both ends must succeed. Returns the client's output.
    #[track_caller]
    pub fn run(&self) -> String {
        let [server, client] = self.start();
        let output = client.wait().ok().out;
        server.wait().ok();
        output
    }
}

pub fn counter(device: &str, name: &str) -> u64 {
    sh(&format!("cat /sys/class/infiniband/{device}/ports/1/hw_counters/{name}"))
        .trim()
        .parse()
        .unwrap()
}

/// A slow queue that marks.
pub const RED: [&str; 2] = [
    "root handle 1: tbf rate 1mbit burst 3000 limit 1000000",
    "parent 1:1 red limit 1000000 min 3000 max 40000 avpkt 1000 burst 12 probability 0.4 \
         bandwidth 1mbit ecn",
];

/// Runs `work` behind a queueing discipline on the switch's port towards b, and returns its report.
pub fn behind(disciplines: &[&str], work: impl FnOnce()) -> String {
    // A test that failed has left its own.
    sh("tc -n switch qdisc del dev to-b0 root 2>/dev/null || true");
    for discipline in disciplines {
        sh(&format!("tc -n switch qdisc add dev to-b0 {discipline}"));
    }
    work();
    sh("tc -n switch -s qdisc show dev to-b0; tc -n switch qdisc del dev to-b0 root")
}

/// How many packets of the connected and datagram traffic of `work` have each ToS byte.
pub fn count_on_the_wire(work: impl FnOnce()) -> BTreeMap<u8, usize> {
    count_on("", "b0", work)
}

/// The same on another interface. `wrapper` leads into its namespace.
pub fn count_on(wrapper: &str, interface: &str, work: impl FnOnce()) -> BTreeMap<u8, usize> {
    let dir = Dir::new();
    let tcpdump = Running::start(&mut tool(&format!(
        "{wrapper} tcpdump -Z root --immediate-mode -U -s 96 -B 8192 -i {interface} -w {} \
         udp port 4791",
        dir.path("wire")
    )));
    tcpdump.wait_for_log("listening on", 1);
    work();
    tcpdump.stop();
    let mut counts = BTreeMap::new();
    for frame in frames_of(&dir.path("wire")) {
        let (tos, transport) = match frame[14] >> 4 {
            4 => (frame[15], 42),
            _ => (frame[14] << 4 | frame[15] >> 4, 62),
        };
        let is_for_the_manager = frame[transport + 5..transport + 8] == [0, 0, 1];
        if !is_for_the_manager {
            *counts.entry(tos).or_default() += 1;
        }
    }
    counts
}

/// Those bytes, in both directions.
pub fn on_the_wire(work: impl FnOnce()) -> Vec<u8> {
    count_on_the_wire(work).into_keys().collect()
}

/// The class of one connection from a to b, made by programs/connect.c.
#[track_caller]
pub fn class_of(options: &str) -> Vec<u8> {
    on_the_wire(|| drop(sh(&format!("connect {options} rxe_a rxe_b"))))
}

/// A program that keeps its queue pairs until this is dropped.
pub struct Held {
    pub program: Running,
    input: std::io::PipeWriter,
}

impl Held {
    pub fn start(line: &str) -> Self {
        let (output, input) = std::io::pipe().unwrap();
        Self { program: Running::start(tool(line).stdin(Stdio::from(output))), input }
    }

    pub fn connected(options: &str) -> Self {
        let held = Self::start(&format!("connect -k {options} rxe_a rxe_b"));
        held.program.wait_for_log("connected", 1);
        held
    }

    pub fn go_on(&mut self) {
        self.input.write_all(b"\n").unwrap();
    }

    pub fn end(self) -> Ran {
        drop(self.input);
        self.program.wait()
    }
}

/// Detaches when it is dropped, so that one failure does not cause the next.
pub struct Attached(pub Ran);

impl Attached {
    #[track_caller]
    pub fn with(options: &str) -> Self {
        set_up();
        Self(rocemark(&format!("attach --rdma {options}")).ok())
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        rocemark("detach");
    }
}

/// A figure for `cargo xtask vm` to print.
pub fn note(line: &str) {
    let notes = std::fs::File::options().create(true).append(true).open("/exchange/notes");
    writeln!(notes.unwrap(), "{line}").unwrap();
}

/// What `status` says of the verbs kprobe.
pub fn rdma_status() -> Value {
    Records::of("status").one(json!({"type": "status"}))["rdma"].clone()
}
