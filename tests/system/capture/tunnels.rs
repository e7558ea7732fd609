//! Mirrors, overlays and sFlow on live interfaces, and against other decoders and exporters.

use std::net::UdpSocket;

use crate::fixtures::capture_tunnels::*;
use crate::support::*;

#[test]
fn a_live_mirror_is_promiscuous_and_changes_nothing() {
    need!(root, "ip");
    let lab = Lab::new();
    let promiscuity =
        || lab.at_receiver(|| sh(&format!("ip -d link show {RX}")).contains("promiscuity 1"));
    lab.at_receiver(|| {
        rocemark(&format!("run -i {RX} --mirror --mode drop")).refused(&["only observes"]);
    });
    let policy = lab.dir.write("policy.toml", "mode = \"drop\"");
    let run = lab.at_receiver(|| Running::run(&format!("-i {RX} --mirror --policy {policy}")));
    assert!(promiscuity());
    lab.send(&[mirrored(), writes(3, 0)].concat());
    let records = run.stop().balanced();
    assert_has(
        records.flow(json!({"dest_qp": 0x21})),
        json!({"packets": 8, "bytes": 8 * 330, "ce": 4}),
    );
    assert_has(records.summary(), json!({"mismarked": 3, "dropped": 0}));
    assert!(!promiscuity());
}

#[test]
fn consumed_copies_are_counted_and_never_enter_the_stack() {
    need!(root, "ip", "tc");
    let lab = Lab::new();
    let run = lab.at_receiver(|| {
        rocemark(&format!("run -i {RX} --mirror --consume")).refused(&["--hook xdp"]);
        rocemark(&format!("run -i {RX} --hook xdp --consume")).refused(&["--mirror"]);
        Running::run(&format!("-i {RX} --mirror --hook xdp --consume"))
    });
    // It is on tc, and so sees only what XDP passes.
    let stack = lab.witness();
    let mirrored_tcp = vec![mirror(2, &tcp(80, 0x10).build()); 3];
    let own = [vec![tcp(22, 0x10); 3], vec![udp(53, vec![0; 40]); 3]].concat();
    let pause = mirror(2, &pfc(3, 100));
    lab.send(&[mirrored(), writes(3, 106), mirrored_tcp, own, vec![pause]].concat());
    let records = run.stop().balanced();
    assert_has(records.summary(), json!({"roce_packets": 11, "tcp_packets": 6, "dropped": 0}));
    assert_eq!(records.all(json!({"type": "pause"})).len(), 1);
    let passed = json!({"roce_packets": 0, "tcp_packets": 3, "other_packets": 4});
    assert_has(stack.stop().summary(), passed);
}

#[test]
fn the_kernels_own_vxlan_is_counted_live() {
    need!(root, "ip");
    let _lab = Lab::new();
    sh(&format!(
        "ip link add vx up type vxlan id 42 remote 10.0.0.200 dstport 4789 dev {TX}; ip neigh \
         add 10.0.0.200 lladdr 02:00:00:00:00:01 dev {TX}"
    ));
    let run = Running::run(&format!("-i {TX}"));
    lab::send_on("vx", writes(5, 106).iter().map(Frame::build));
    assert_has(run.stop().flow(json!({"protocol": "roce"})), json!({"vni": 42, "packets": 5}));
}

#[test]
fn samples_are_scaled_labelled_and_say_nothing_of_sequence() {
    need!("tshark");
    let (dir, samples) = (Dir::new(), [data(9, 50).tos(CE), data(9, 3), data(9, 3)]);
    let file = dir.write("sflow.pcap", pcap([udp(6343, sflow(4096, &samples)).build()]));
    let fields = sh(&format!(
        "tshark -r {file} -T fields -e sflow.flow_sample.sampling_rate -e \
         sflow_245.header.frame_length -e infiniband.bth.destqp"
    ));
    assert_eq!(fields.trim(), "4096,4096,4096\t334,334,334\t0x000009,0x000009,0x000009");
    let records = Records::of(&format!("read {file}")).balanced();
    let estimates = json!({
        "sampling_rate": 4096, "estimated_packets": 12_288, "estimated_bytes": 12_288 * 330,
        "estimated_ce": 4096,
    });
    assert_has(
        records.flow(json!({
            "source": "sflow", "interface": "10.0.0.101/7", "packets": 3, "retransmits": null,
        })),
        estimates,
    );
    assert!(!records.faults().contains(&"loss"));
    assert!(rocemark(&format!("read {file}")).out.contains("~12288"));
}

#[test]
#[ignore = "needs the public samples"]
fn public_sflow_has_as_many_samples_as_tshark_finds() {
    need!("tshark");
    let base = public("captures/tcpdump");
    for file in files_in(&base).iter().filter(|file| file.contains("sflow")) {
        let lengths = sh(&format!("tshark -r {file} -T fields -e sflow_245.header.frame_length"));
        let samples = lengths.split([',', '\n']).filter(|length| !length.is_empty()).count();
        assert_has(
            Records::of(&format!("read {file}")).summary(),
            json!({"sampled_packets": samples}),
        );
    }
}

#[test]
fn a_real_exporter_is_understood() {
    need!(root, "pmacctd");
    let lab = Lab::new();
    let mut run = Running::run("--sflow 6343 --interval 100ms");
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"not sFlow at all", "127.0.0.1:6343").unwrap();
    let file = lab.dir.write("in.pcap", pcap(frames_of(&capture("write_ce_red"))));
    let config = format!(
        "pcap_savefile: {file}\n\
         pcap_savefile_wait: true\n\
         plugins: sfprobe\n\
         sfprobe_receiver: 127.0.0.1:6343\n\
         sfprobe_agentip: 10.9.9.9\n\
         sampling_rate: 4\n"
    );
    let exporter =
        Running::start(&mut tool(&format!("pmacctd -f {}", lab.dir.write("pmacct.conf", config))));
    (0x3f..=0x42)
        .for_each(|qp| drop(run.wait_for_record(json!({"dest_qp": qp, "source": "sflow"}))));
    exporter.signal(rustix::process::Signal::INT);
    exporter.wait();
    for flow in run.stop().balanced().all(json!({"final": true, "src": "10.0.0.1"})) {
        assert_has(
            flow,
            json!({
                "sampling_rate": 4, "dscp": 26, "retransmits": null,
                "estimated_packets": 4 * flow["packets"].as_u64().unwrap(),
            }),
        );
    }
}

#[test]
fn a_plain_span_may_be_cut_short_once_it_is_named_as_one() {
    need!(root);
    let lab = Lab::new();
    let cut: Vec<Vec<u8>> =
        writes(5, CE).iter().map(|frame| frame.build()[..128].to_vec()).collect();
    let file = lab.dir.write("span", pcap(cut.clone()));
    Records::of(&format!("read {file}")).assert_finding("unparsed", "unknown", &["--mirror"]);
    let run = lab.at_receiver(|| Running::run(&format!("-i {RX} --mirror")));
    lab::send_on(TX, cut);
    for records in [run.stop(), Records::of(&format!("read --mirror {file}"))] {
        assert_has(records.flow(json!({})), json!({"packets": 5, "bytes": 5 * 330, "ce": 5}));
    }
}

/// `inner` in an outer header of each IP version, and behind an SRv6 routing header.
fn in_ip(inner: &Frame) -> [Frame; 3] {
    let protocol = if inner.src.is_ipv4() { 4 } else { 41 };
    let body = || Body::Ip { protocol, payload: inner.datagram() };
    let routed = [&[protocol, 2, 4, 0, 0, 0, 0, 0][..], &[0; 16], &inner.datagram()].concat();
    [
        Frame::new(v4(101), v4(102), body()),
        Frame::new(v6(101), v6(102), body()).tos(3),
        Frame::new(v6(101), v6(102), Body::Ip { protocol: 43, payload: routed }),
    ]
}

#[test]
fn ip_in_ip_is_unwrapped_with_the_outer_ce() {
    need!(root);
    let lab = Lab::new();
    let frames = [in_ip(&data(9, 0)), in_ip(&Frame::write(v6(1), v6(2), 9, 0, 256))].concat();
    let run = Running::run(&format!("-i {TX}"));
    lab.send(&frames);
    for records in [run.stop(), read(frames)] {
        for src in ["10.0.0.1", "fd00::1"] {
            assert_has(
                records.flow(json!({"src": src})),
                json!({"packets": 3, "ce": 1, "dscp": 26, "vni": null}),
            );
        }
    }
}

#[test]
fn a_tunnel_that_is_not_looked_into_is_reported() {
    need!(root);
    let lab = Lab::new();
    let ip = |protocol, payload| Frame::new(v4(101), v4(102), Body::Ip { protocol, payload });
    let unknown_gre = [&[0, 0, 0x12, 0x34][..], &data(9, 0).build()].concat();
    let closed = [ip(47, unknown_gre), ip(50, vec![7; 64]), udp(4790, vec![0; 64])];
    let others = [ip(1, vec![8; 16]), udp(9000, vec![0; 16]), vxlan(7, &udp(9000, vec![0; 16]))];
    assert_eq!(read(others.clone()).faults(), [""; 0]);
    let frames = [closed, others].concat();
    let run = Running::run(&format!("-i {TX}"));
    lab.send(&frames);
    for records in [run.stop(), read(frames)] {
        records.assert_finding("unparsed", "unknown", &["3 packets of tunnels"]);
    }
}
