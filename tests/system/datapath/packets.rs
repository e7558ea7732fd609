//! Packets before and after the real programs, on every hook.

use roce_enforce::datapath::HookPoint;
use roce_model::policy::Mode;

use crate::support::kernel::{CHECKSUM_COMPLETE, Options, test_run};
use crate::support::*;

const ACK: u16 = 0x10;

/// A case's name, and how to build it with a given ToS byte.
type Shape = (&'static str, fn(u8) -> Vec<u8>);

fn write6() -> Frame {
    Frame::write(v6(1), v6(2), 0x11, 0, 256)
}

const ROCE: [Shape; 10] = [
    ("IPv4", |tos| data(1000, 0).tos(tos).build()),
    ("IPv6", |tos| write6().tos(tos).build()),
    ("an ACK", |tos| ack(0x12, 0, 0).tos(tos).build()),
    ("one tag", |tos| data(0x11, 0).tos(tos).tagged(&[0x6064]).build()),
    ("two tags", |tos| write6().tos(tos).tagged(&[10, 20]).build()),
    ("IPv4 options", |tos| edit_ipv4(&data(0x11, 0).tos(tos), |header| header.extend([1; 12]))),
    ("a first fragment", |tos| edit_ipv4(&data(0x11, 0).tos(tos), |header| header[6] = 0x20)),
    ("extension headers", |tos| with_extensions(&write6().tos(tos), 3)),
    ("3 KB", |tos| Frame::write(v4(1), v4(2), 0x11, 0, 3000).tos(tos).build()),
    ("an unknown opcode", |tos| {
        Frame::roce(v4(1), v4(2), 0x11, 0xe5, 0, vec![0; 32]).tos(tos).build()
    }),
];

const LEFT_ALONE: [Shape; 10] = [
    ("a CNP", |tos| cnp(0x11).tos(tos).build()),
    ("TCP", |tos| tcp(80, ACK).tos(tos).build()),
    ("TCP to 4791", |tos| tcp(4791, ACK).tos(tos).build()),
    ("UDP from 4791", |tos| udp(53, vec![0; 40]).port(4791).tos(tos).build()),
    ("RoCEv1", |_| roce_v1()),
    ("a later fragment", |tos| edit_ipv4(&data(0x11, 0).tos(tos), |header| header[7] = 9)),
    ("inside VXLAN", |tos| vxlan(7, &data(0x11, 0).tos(tos)).build()),
    ("three tags", |tos| data(0x11, 0).tos(tos).tagged(&[1, 2, 3]).build()),
    ("malformed: no room for a BTH", |tos| udp(4791, vec![0; 11]).tos(tos).build()),
    ("malformed: shorter than it says", |tos| data(0x11, 0).tos(tos).build()[..100].to_vec()),
];

#[test]
fn every_mode_on_every_hook() {
    need!(root);
    let _lab = Lab::new();
    for point in HookPoint::ALL {
        let mut loaded = Loaded::new(point, "", Mode::Observe, 256);
        for (at, mode) in [Mode::Observe, Mode::Rewrite, Mode::Drop].into_iter().enumerate() {
            loaded.set_policy("", mode);
            // Twice, for the slow path and the fast one.
            for ecn in [0, 1, 2, 3, 3] {
                for (name, build) in ROCE {
                    let expected = [Some(build(24 | ecn)), Some(build(104 | ecn)), None];
                    assert_eq!(
                        loaded.pass(&build(24 | ecn)),
                        expected[at],
                        "{name} on {point:?} in {mode:?}"
                    );
                }
                for (name, build) in LEFT_ALONE {
                    assert_eq!(
                        loaded.pass(&build(24 | ecn)),
                        Some(build(24 | ecn)),
                        "{name} on {point:?} in {mode:?}"
                    );
                }
            }
            ROCE.iter().for_each(|(name, build)| {
                assert_eq!(loaded.pass(&build(106)), Some(build(106)), "{name}");
            });
        }
        let (_, summary) = loaded.read();
        assert_eq!(
            (
                summary.rewritten,
                summary.dropped,
                summary.malformed,
                summary.rocev1_packets,
                summary.too_deep_packets
            ),
            (50, 50, 30, 15, 15)
        );
        // Each shape was sent with the wrong DSCP in three modes, with five ECN values.
        let rounds = 3 * 5;
        // The one more is the shape inside VXLAN, which is counted though never changed.
        assert_eq!(summary.mismarked, (ROCE.len() as u64 + 1) * rounds);
        assert_eq!(summary.cnp, rounds);
    }
}

#[test]
fn fill_marks_only_roce_that_has_no_class() {
    need!(root);
    let _lab = Lab::new();
    let policy = "[roce]\nremark_others = 0\n[[rule]]\nprotocol = 'tcp'\nport = 4420\ndscp = 18";
    for point in HookPoint::ALL {
        let loaded = Loaded::new(point, policy, Mode::Fill, 256);
        // Twice, for the slow path and the fast one.
        for _ in 0..2 {
            for (name, build) in ROCE {
                assert_eq!(loaded.pass(&build(2)), Some(build(106)), "{name} on {point:?}");
                assert_eq!(loaded.pass(&build(26)), Some(build(26)), "{name} on {point:?}");
            }
            for frame in [tcp(4420, ACK).build(), tcp(80, ACK).tos(104).build()] {
                assert_eq!(loaded.pass(&frame), Some(frame));
            }
        }
        let (_, summary) = loaded.read();
        assert_eq!((summary.rewritten, summary.dropped), (2 * ROCE.len() as u64, 0));
        assert!(summary.mismarked >= 4 * ROCE.len() as u64 + 4, "the others are still reported");
    }
}

#[test]
fn a_rewrite_keeps_a_complete_checksum_valid() {
    need!(root);
    let _lab = Lab::new();
    let loaded = Loaded::new(HookPoint::Ingress, "", Mode::Rewrite, 256);
    for (name, build) in ROCE.iter().chain(&ROCE) {
        match test_run(
            loaded.fd(),
            &build(3),
            Options { flags: CHECKSUM_COMPLETE, ..Options::default() },
        ) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                panic!("this test needs Linux 6.11");
            }
            outcome => assert_eq!(outcome.unwrap().frame, build(107), "{name}"),
        }
    }
}

#[test]
fn xdp_reads_a_jumbo_frame_in_fragments() {
    need!(root);
    let _lab = Lab::new();
    let loaded = Loaded::new(HookPoint::Xdp, "", Mode::Rewrite, 16);
    let jumbo = |tos| Frame::write(v4(1), v4(2), 0x11, 0, 8900).tos(tos).build();
    (0..2).for_each(|_| assert_eq!(loaded.pass(&jumbo(2)), Some(jumbo(106))));
    assert_eq!(loaded.read().1.bytes, 2 * jumbo(2).len() as u64);
}

#[test]
fn a_gso_buffer_counts_as_its_segments() {
    need!(root);
    let _lab = Lab::new();
    let loaded = Loaded::new(HookPoint::Egress, "", Mode::Observe, 16);
    let buffer = Frame::tcp(v4(1), v4(2), (1, 2), ACK, 3000).tos(3);
    let mut big_tcp = buffer.build();
    big_tcp[16..18].fill(0);
    // A buffer from a virtual machine comes without a count.
    for (frame, segments) in [(buffer.build(), 3), (buffer.build(), 0), (big_tcp, 3)] {
        test_run(
            loaded.fd(),
            &frame,
            Options { gso: Some((segments, 1000)), ..Options::default() },
        )
        .unwrap();
    }
    let (_, summary) = loaded.read();
    assert_eq!((summary.tcp_packets, summary.ce, summary.bytes), (9, 9, 9 * 1054));
}

const POLICY: &str = r#"
[roce]
allow = [48]
remark_others = 0
[[rule]]
protocol = "tcp"
port = 4420
dscp = "AF21"
[[rule]]
protocol = "roce"
src = "10.0.0.7/32"
dscp = "keep"
[[rule]]
protocol = "roce"
dst = "fd00::/64"
vlan = 100
dscp = 40
ect = true
[[rule]]
protocol = "roce"
src_port = "50000-50010"
dscp = 8
[[rule]]
protocol = "cnp"
dscp = 48
[[rule]]
protocol = "tcp"
dst_port = 22
direction = "egress"
dscp = 16
[[rule]]
protocol = "tcp"
interface = "elsewhere*"
dscp = 1
"#;

#[test]
fn the_first_matching_rule_decides() {
    need!(root);
    let _lab = Lab::new();
    for point in HookPoint::ALL {
        let loaded = Loaded::new(point, POLICY, Mode::Rewrite, 256);
        let cases = [
            (tcp(4420, ACK).tos(3), 75),
            (tcp(1, ACK).port(4420), 72),
            (tcp(22, ACK), if point == HookPoint::Egress { 64 } else { 0 }),
            (tcp(80, ACK).tos(40), 40),
            (tcp(80, ACK).tos(106), 2),
            (udp(53, vec![0; 20]).tos(104), 0),
            (data(1, 0).tos(194), 194),
            (Frame::write(v4(7), v4(2), 1, 0, 4).tos(2), 2),
            (write6().tagged(&[0x6064]).tos(0), 162),
            (write6().tagged(&[100]).tos(3), 163),
            (write6().tagged(&[101]).tos(0), 104),
            (data(2, 0).port(50_010), 34),
            (data(2, 0).port(50_011), 106),
            (cnp(1).tos(2), 194),
        ];
        for (frame, tos) in cases {
            (0..2).for_each(|_| {
                assert_eq!(
                    loaded.pass(&frame.build()),
                    Some(frame.clone().tos(tos).build()),
                    "{frame:?} on {point:?}"
                );
            });
        }
    }
}

#[test]
fn the_last_of_256_rules_is_reached() {
    need!(root);
    let _lab = Lab::new();
    let policy: String = (1..=256)
        .map(|port| {
            format!("[[rule]]\nprotocol = \"tcp\"\ndst_port = {port}\ndscp = {}\n", port % 60)
        })
        .collect();
    let loaded = Loaded::new(HookPoint::Egress, &policy, Mode::Rewrite, 512);
    for port in [1, 64, 65, 200, 256] {
        assert_eq!(
            loaded.pass(&tcp(port, ACK).build()),
            Some(tcp(port, ACK).tos((port % 60 * 4) as u8).build())
        );
    }
    assert_eq!(loaded.pass(&tcp(257, ACK).build()), Some(tcp(257, ACK).build()));
}

#[test]
fn rules_by_address_match_at_every_position_and_not_once_they_are_gone() {
    need!(root);
    let _lab = Lab::new();
    let policy = |rules: u32| -> String {
        let rule = |host| {
            format!("[[rule]]\nprotocol = 'roce'\nsrc = '{}'\ndscp = {}\n", v4(host), host % 20)
        };
        ["[roce]\n".into()].into_iter().chain((1..=rules).map(rule)).collect()
    };
    for point in [HookPoint::Ingress, HookPoint::Egress] {
        let mut loaded = Loaded::new(point, &policy(256), Mode::Rewrite, 512);
        // The banks take turns, so each of these is written over a longer one.
        for rules in [256, 255, 129, 128, 65, 64, 9, 8, 1, 0] {
            loaded.set_policy(&policy(rules), Mode::Rewrite);
            for host in 1..=257 {
                let frame = Frame::write(v4(host), v4(999), 1, 0, 4);
                let dscp = if host <= rules { host % 20 } else { 26 };
                let passed = loaded.pass(&frame.clone().tos(63 << 2 | 2).build());
                assert_eq!(
                    passed,
                    Some(frame.tos((dscp as u8) << 2 | 2).build()),
                    "{host} of {rules}"
                );
            }
        }
    }
}

#[test]
fn two_cpus_lose_no_count_in_a_full_table() {
    need!(root);
    let _lab = Lab::new();
    let loaded = Loaded::new(HookPoint::Ingress, "", Mode::Rewrite, 64);
    std::thread::scope(|scope| {
        for cpu in 0..2 {
            let program = loaded.fd();
            scope.spawn(move || {
                lab::pin_to_cpu(cpu);
                for qp in 2..1002 {
                    let options = Options {
                        repeat: if qp == 2 { 2_000_000 } else { 5 },
                        ..Options::default()
                    };
                    assert_eq!(
                        test_run(program, &data(qp, 0).tos(3).build(), options).unwrap().frame,
                        data(qp, 0).tos(CE).build()
                    );
                }
            });
        }
    });
    let (flows, summary) = loaded.read();
    assert_eq!((summary.roce_packets, summary.ce, summary.rewritten), (4_009_990, 4_009_990, 2000));
    assert_eq!(
        flows.iter().map(|flow| flow.packets()).sum::<u64>() + summary.untracked_packets,
        summary.roce_packets
    );
    assert_eq!(flows.iter().find(|flow| flow.key.id == 2).unwrap().packets(), 4_000_000);
}

/// `inner` behind IPsec's Authentication Header.
fn authenticated(inner: &Frame) -> Frame {
    let datagram = inner.datagram();
    let payload = [&[datagram[9], 4][..], &[0; 22], &datagram[20..]].concat();
    Frame::new(inner.src, inner.dst, Body::Ip { protocol: 51, payload }).tos(inner.tos)
}

#[test]
fn tunnels_keep_their_class_while_other_traffic_is_moved() {
    need!(root);
    let _lab = Lab::new();
    let roce = data(9, 0);
    let ip = |protocol, payload| Frame::new(v4(1), v4(2), Body::Ip { protocol, payload });
    let segment_routing = [&[4, 2, 4, 0, 0, 0, 0, 0][..], &[0; 16], &roce.datagram()].concat();
    let tunnels = [
        mirror(0, &roce.build()),
        mirror(2, &roce.build()),
        ip(4, roce.datagram()),
        ip(41, write6().datagram()),
        ip(50, vec![7; 64]),
        Frame::new(v6(1), v6(2), Body::Ip { protocol: 43, payload: segment_routing }),
        authenticated(&roce),
        authenticated(&udp(9000, vec![0; 16])),
        udp(4790, [&[0x0c, 0, 0, 1, 0, 0, 7, 0][..], &roce.datagram()].concat()),
        udp(4500, vec![7; 64]),
        vxlan(7, &roce),
    ];
    let first_fragment = edit_ipv4(&vxlan(7, &roce).tos(106), |header| header[6] = 0x20);
    for point in HookPoint::ALL {
        let loaded = Loaded::new(point, "[roce]\nremark_others = 0", Mode::Rewrite, 16);
        let frames = tunnels.iter().map(|frame| frame.clone().tos(106).build());
        for (at, frame) in frames.chain([first_fragment.clone()]).enumerate() {
            assert_eq!(loaded.pass(&frame), Some(frame.clone()), "tunnel {at}");
        }
        for other in [ip(1, vec![8; 16]), udp(9000, vec![0; 16])] {
            assert_eq!(loaded.pass(&other.clone().tos(106).build()), Some(other.tos(2).build()));
        }
    }
}

#[test]
fn a_servers_reply_to_port_4791_is_not_roce_and_roce_from_any_port_is() {
    need!(root);
    let _lab = Lab::new();
    // RFC 1035's header of an answer, and RFC 5905's of a server's packet.
    let dns = |id: u16, len: usize| {
        let message =
            [&id.to_be_bytes()[..], &[0x81, 0x80, 0, 1, 0, 1], &vec![0; len - 8]].concat();
        udp(4791, message).port(53)
    };
    let ntp = udp(4791, [&[0x24, 2, 6, 0xe9][..], &[0; 44]].concat()).port(123);
    let replies = [dns(0x0a00, 61), dns(0x8100, 64), dns(0x1100, 12), ntp];
    for point in HookPoint::ALL {
        let loaded = Loaded::new(point, "", Mode::Drop, 16);
        for reply in &replies {
            assert_eq!(loaded.pass(&reply.build()), Some(reply.build()));
        }
        for port in [0, 53, 1023, 1024] {
            assert_eq!(loaded.pass(&data(9, 0).port(port).tos(0).build()), None);
        }
        assert_eq!(loaded.pass(&authenticated(&data(9, 0).tos(0)).build()), None);
        assert_eq!(loaded.read().1.other_packets, 4);
    }
    assert_has(read(replies).summary(), json!({"other_packets": 4, "mismarked": 0}));
}
