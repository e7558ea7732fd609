//! Mirrors, overlays and sFlow. The frames are synthetic: no public sample has RoCE inside them.

use crate::fixtures::capture_tunnels::*;
use crate::support::*;

#[test]
fn mirrors_are_seen_through_even_when_truncated() {
    assert_has(
        read(mirrored()).flow(json!({})),
        json!({
            "src": "10.0.0.1", "packets": 8, "bytes": 8 * 330, "ce": 4, "dscp": 26,
            "retransmits": 0,
        }),
    );
}

#[test]
fn an_overlay_has_its_vni_and_the_outer_ce() {
    let records = read([
        vxlan(7, &data(9, 0)).tos(3),
        vxlan(7, &data(9, 1)),
        geneve(8, &data(9, 0).tos(CE)),
        mirror(2, &vxlan(7, &data(9, 2)).tos(3).build()),
    ]);
    assert_has(
        records.flow(json!({"vni": 7})),
        json!({"packets": 3, "ce": 2, "dscp": 26, "dst": "10.0.0.2"}),
    );
    assert_has(records.flow(json!({"vni": 8})), json!({"packets": 1, "ce": 1}));
}

#[test]
fn a_third_tunnel_is_reported_not_followed() {
    let records = read([vxlan(1, &vxlan(2, &vxlan(3, &data(9, 0))))]);
    records.assert_finding("unparsed", "unknown", &["2 tunnels"]);
}

#[test]
fn sflow_that_was_cut_short_is_a_finding() {
    let datagram = sflow(100, &writes(3, CE));
    read([udp(6343, datagram[..100].to_vec())]).assert_finding("unparsed", "unknown", &["sFlow"]);
}

#[test]
fn the_mirror_of_sonic_on_spectrum_is_unwrapped() {
    let copies = writes(20, CE).into_iter().map(|frame| mirror(4, &frame.build()));
    assert_has(read(copies).flows()[0], json!({"src": "10.0.0.1", "packets": 20, "ce": 20}));
}

/// As Linux hands it to a NIC: each length that is over 65,535 is 0.
fn big_tcp(wrap: fn(u32, &Frame) -> Frame, is_v6: bool, payload_len: usize) -> Vec<u8> {
    let (src, dst) = if is_v6 { (v6(1), v6(2)) } else { (v4(1), v4(2)) };
    let inner = Frame::tcp(src, dst, (40_000, 80), 0x10, 0);
    let mut frame = Frame { src, dst, ..wrap(7, &inner) }.build();
    let (ip_len_at, udp_len_at) = if is_v6 { (18, 58) } else { (16, 38) };
    let inner_at = frame.len() - inner.build().len();
    for at in [ip_len_at, udp_len_at, inner_at + ip_len_at] {
        frame[at..at + 2].fill(0);
    }
    frame.resize(frame.len() + payload_len, 0);
    frame
}

#[test]
fn big_tcp_in_an_overlay_is_not_malformed() {
    for wrap in [vxlan, geneve] {
        for is_v6 in [false, true] {
            let big = big_tcp(wrap, is_v6, 80_000);
            let flow = json!({"protocol": "tcp", "vni": 7, "bytes": big.len()});
            let records = read_file(&pcap([big, big_tcp(wrap, is_v6, 1000)]), "");
            assert_has(records.flow(json!({})), flow);
            assert_has(records.summary(), json!({"tcp_packets": 1, "malformed": 1}));
        }
    }
}
