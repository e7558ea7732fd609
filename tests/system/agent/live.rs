//! `run` on real traffic over a veth pair.

use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};

use rustix::process::Signal;

use crate::support::lab::{RX_ADDRESS, send_on};
use crate::support::*;

#[test]
fn a_replayed_capture_is_counted_on_every_hook() {
    need!(root);
    let lab = Lab::new();
    for hook in ["tc", "xdp"] {
        let (sender, receiver) = (
            Running::run(&format!("-i {TX}")),
            lab.at_receiver(|| Running::run(&format!("-i {RX} --hook {hook}"))),
        );
        send_on(
            TX,
            ["write_ce_red", "write_cm_tos106", "write_loss"]
                .iter()
                .flat_map(|name| frames_of(&capture(name))),
        );
        for (records, direction) in
            [(receiver.stop().balanced(), "ingress"), (sender.stop().balanced(), "egress")]
        {
            assert_has(&records.0[0], json!({"type": "ready", "mode": "observe"}));
            for (qp, ce) in [(0x3f, 54), (0x40, 63), (0x41, 54), (0x42, 65)] {
                assert_has(
                    records.flow(json!({"dest_qp": qp})),
                    json!({
                        "source": "bpf", "direction": direction, "packets": 150, "ce": ce,
                        "peer_qp": qp - 0x20,
                    }),
                );
            }
            assert_has(
                records.flow(json!({"dest_qp": 0x32})),
                json!({"paired_by": "cm", "peer_qp": 0x12}),
            );
            assert_has(records.flow(json!({"dest_qp": 0x44})), json!({"nak_received": 19}));
        }
    }
}

#[test]
fn tshark_finds_the_rewritten_wire_sound() {
    need!(root, "tcpdump", "tshark");
    let lab = Lab::new();
    let run = Running::run(&format!("-i {TX} --mode rewrite"));
    let frames = frames_of(&capture("write_tclass26"));
    let wire = lab.tcpdump("udp", 100, || send_on(TX, frames.clone()));
    let fields = sh(&format!(
        "tshark -r {wire} -o ip.check_checksum:TRUE -T fields -e ip.dsfield.dscp -e \
         ip.dsfield.ecn -e ip.checksum.status"
    ));
    assert_eq!(fields, "26\t2\t1\n".repeat(100));
    assert!(
        frames_of(&wire).iter().zip(&frames).all(|(after, before)| after[26..] == before[26..])
    );
    assert_has(
        run.stop().flow(json!({"dest_qp": 0x35})),
        json!({"dscp": 6, "mismarked": 50, "rewritten": 50}),
    );
}

#[test]
fn real_tcp_ce_marks_equal_the_kernels_own_count() {
    need!(root, "iperf3", "nft", "nstat");
    let lab = Lab::new();
    sh("nft 'add table ip t; add chain ip t c { type filter hook postrouting priority 0; }; add \
        rule ip t c ip ecn ect0 numgen inc mod 4 0 ip ecn set ce'");
    let policy =
        lab.dir.write("policy.toml", "[[rule]]\nprotocol = \"tcp\"\nport = 5201\ndscp = 10");
    let (sender, receiver) =
        (Running::run(&format!("-i {TX} --mode rewrite --policy {policy}")), lab.witness());
    let server = lab.at_receiver(|| Running::start(&mut tool("iperf3 -s -1 --forceflush")));
    wait_until("iperf3", || server.so_far().out.contains("listening"));
    sh(&format!("iperf3 -c {RX_ADDRESS} -n 20M"));
    server.wait().ok();
    let (received, sent) = (receiver.stop().balanced(), sender.stop().balanced());
    let by_kernel: u64 = lab
        .at_receiver(|| sh("nstat -asz IpExtInCEPkts"))
        .split_whitespace()
        .nth(2)
        .unwrap()
        .parse()
        .unwrap();
    assert!(by_kernel > 100);
    assert_eq!(
        (&received.summary()["ce"], &sent.summary()["ce"]),
        (&json!(by_kernel), &json!(by_kernel))
    );
    let bulk = received.flows().into_iter().max_by_key(|flow| flow["bytes"].as_u64()).unwrap();
    assert_has(bulk, json!({"dscp": 10, "tcp_ecn": "classic", "dst_port": 5201}));
    assert!(bulk["packets"].as_u64() > Some(10_000) && bulk["cwr"].as_u64() > Some(0), "{bulk}");
}

#[test]
fn a_rule_by_cgroup_reaches_one_workload() {
    need!(root, "findmnt");
    let lab = Lab::new();
    let (mount, name) = (
        sh("findmnt -nt cgroup2 -o TARGET | head -1"),
        format!("rocemark-test-{}", std::process::id()),
    );
    let group = format!("{}/{name}", mount.trim());
    let policy = lab.dir.write(
        "policy.toml",
        format!("[[rule]]\nprotocol = \"tcp\"\ncgroup = \"/{name}\"\ndscp = 18"),
    );
    sh(&format!("mkdir -p {group}/task"));
    let _listeners =
        lab.at_receiver(|| [7001, 7002].map(|port| TcpListener::bind((RX_ADDRESS, port)).unwrap()));
    let (sender, receiver) =
        (Running::run(&format!("-i {TX} --mode rewrite --policy {policy}")), lab.witness());
    let mut outside = TcpStream::connect((RX_ADDRESS, 7002)).unwrap();
    let inside = Ran::of(tool("bash -ec").arg(format!(
        "echo $$ > {group}/task/cgroup.procs; echo hello > /dev/tcp/{RX_ADDRESS}/7001"
    )));
    outside.write_all(b"hello").unwrap();
    let records = receiver.stop();
    drop(sender);
    sh(&format!("rmdir {group}/task {group}"));
    inside.ok();
    assert_has(records.flow(json!({"dst_port": 7001})), json!({"dscp": 18}));
    assert_has(records.flow(json!({"dst_port": 7002})), json!({"dscp": 0}));
}

#[test]
fn an_interface_without_ethernet_header() {
    need!(root, "ip");
    let _lab = Lab::new();
    let tun = std::fs::File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    let mut request = [0u8; 40];
    request[..4].copy_from_slice(b"tun0");
    request[16..18].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(&tun);
    // SAFETY: the request is as large as an `ifreq`.
    let status = unsafe { libc::ioctl(descriptor, libc::TUNSETIFF, request.as_mut_ptr()) };
    assert_eq!(status, 0);
    sh("ip link set tun0 up; ip addr add 10.1.0.1/24 dev tun0");
    let run = Running::run("-i tun0 --mode rewrite");
    (0..2).for_each(|psn| (&tun).write_all(&data(9, psn).tos(3).datagram()).unwrap());
    UdpSocket::bind("10.1.0.1:0")
        .unwrap()
        .send_to(&data(8, 0).datagram()[28..], "10.1.0.2:4791")
        .unwrap();
    let mut sent = [0; 2000];
    assert!(std::io::Read::read(&mut &tun, &mut sent).unwrap() > 0);
    assert_eq!((sent[1], rocemark::synth::checksum(&sent[..20])), (104, [0, 0]));
    assert_has(
        run.stop().flow(json!({"direction": "ingress"})),
        json!({"dest_qp": 9, "ce": 2, "rewritten": 2}),
    );
}

#[test]
fn an_offloaded_tag_and_a_non_linear_jumbo() {
    need!(root, "ip");
    let lab = Lab::new();
    sh(&format!("ip link set {TX} mtu 9000"));
    lab.at_receiver(|| sh(&format!("ip link set {RX} mtu 9000")));
    let (sender, receiver) = (Running::run(&format!("-i {TX} --mode rewrite")), lab.witness());
    // The kernel takes the outer tag out before tc ingress, and keeps most of a large frame in pages.
    lab.send(
        &[0, 1].map(|psn| Frame::write(v4(1), v4(2), 9, psn, 8192).tos(2).tagged(&[0x6064, 7])),
    );
    assert_has(
        receiver.stop().flow(json!({})),
        json!({"vlan": 100, "inner_vlan": 7, "pcp": 3, "dscp": 26, "packets": 2, "mismarked": 0}),
    );
    assert_has(sender.stop().summary(), json!({"rewritten": 2}));
}

#[test]
fn idle_flows_are_reported_once_and_their_slots_reused() {
    need!(root);
    let lab = Lab::new();
    let mut run =
        Running::run(&format!("-i {TX} --max-flows 8 --interval 50ms --idle-timeout 200ms"));
    for round in 0..3 {
        lab.send(&(0..8).map(|qp| data(100 * round + qp + 2, 0)).collect::<Vec<_>>());
        (0..8).for_each(|qp| {
            drop(run.wait_for_record(json!({"dest_qp": 100 * round + qp + 2, "final": true})));
        });
    }
    let records = run.stop().balanced();
    assert_eq!((records.flows().len(), &records.summary()["untracked_packets"]), (24, &json!(0)));
}

#[test]
fn a_reader_that_reads_nothing_loses_no_count() {
    need!(root);
    let lab = Lab::new();
    let mut run = Running::unread(&mut tool(&format!(
        "rocemark run -i {TX} --format json --interval 20ms --idle-timeout 50ms --listen 9479"
    )));
    run.wait_for_log("serving", 1);
    for round in 0..10 {
        lab.send(&(2..502).map(|qp| data(qp, round)).collect::<Vec<_>>());
        std::thread::sleep(std::time::Duration::from_millis(60));
    }
    assert_eq!(
        command::metric(
            &command::get("127.0.0.1:9479", "/metrics").unwrap().1,
            "rocemark_packets_total",
            "roce"
        ),
        5000.0
    );
    run.signal(Signal::INT);
    run.read_output();
    assert_has(
        run.wait().ok().records().balanced().summary(),
        json!({"roce_packets": 5000, "untracked_packets": 0}),
    );
}

#[test]
fn it_ends_by_itself_or_with_its_pipe_and_leaves_nothing() {
    need!(root, "tc");
    let _lab = Lab::new();
    let shown = rocemark(&format!("run -i {TX} --duration 200ms --tc-attach clsact")).ok().out;
    assert!(shown.contains("0 packets") && shown.contains("hardware RoCE"), "{shown}");
    let piped = Ran::of(
        tool("bash -o pipefail -c")
            .arg(format!("rocemark run -i {TX} --interval 20ms --tc-attach clsact | head -1")),
    )
    .ok();
    assert!(!piped.err.contains("error"), "{}", piped.err);
    assert_eq!(sh(&format!("tc filter show dev {TX} ingress; tc filter show dev {TX} egress")), "");
}

#[test]
fn verbose_explains_a_malformed_packet_from_the_kernel() {
    need!(root);
    let lab = Lab::new();
    let run = Running::run(&format!("-i {TX} -v"));
    lab.send(&[udp(4791, vec![0; 4])]);
    run.wait_for_log("malformed packet on interface", 1);
    assert_has(run.stop().summary(), json!({"malformed": 1}));
}

#[test]
fn errors_name_their_cause_and_fix() {
    need!(root, "setpriv", "ip");
    let lab = Lab::new();
    rocemark("run -i nope0").refused(&["nope0", TX, "lo"]);
    rocemark("run -i lo --hook xdp").refused(&["XDP was refused", "--hook tc"]);
    Ran::of(&mut tool(&format!("setpriv --bounding-set=-all rocemark run -i {TX}"))).refused(&[
        "CAP_BPF",
        "CAP_NET_ADMIN",
        "sudo",
    ]);
    Ran::of(&mut tool("setpriv --bounding-set=-all rocemark demo"))
        .refused(&["CAP_SYS_ADMIN", "sudo"]);
    for (text, words) in [
        ("[roce]\n\ndscp = 106", ["bad.toml:3", "DSCP 26"]),
        ("[roce]\ndcsp = 26", ["bad.toml:2", "`dcsp`"]),
    ] {
        rocemark(&format!("attach -i {TX} --policy {}", lab.dir.write("bad.toml", text)))
            .refused(&words);
    }
    assert_has(&Records::of("status").0[0], json!({"attached": false}));
}

#[test]
fn tcp_that_is_rewritten_is_not_told_to_turn_that_on() {
    need!(root, "ip");
    let lab = Lab::new();
    let policy = lab.dir.write("policy.toml", "[[rule]]\nprotocol = 'tcp'\ndscp = 26");
    let run = Running::run(&format!("-i {TX} --mode rewrite --policy {policy}"));
    lab.send(&[tcp(1000, 0x10).tos(0)]);
    run.stop().assert_finding("mismarked", "warn", &["all were rewritten", "none is needed"]);
}
