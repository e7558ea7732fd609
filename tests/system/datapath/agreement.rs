//! The kernel, `read` and an independent parser agree on random and damaged traffic.

use std::collections::BTreeMap;
use std::net::IpAddr;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use roce_common::frame::Captured;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{Layer, Mirrors, parse};
use roce_enforce::datapath::HookPoint;
use roce_formats::capture::Analysis;
use roce_model::flows::{Flow, Summary, mrc};
use roce_model::policy::{Mode, Policy};

use crate::fixtures::datapath_agreement::*;
use crate::support::*;

type Key = (IpAddr, IpAddr, bool, u32, Vec<u16>);

/// Packets, bytes, CE marks and CNPs for each flow, by etherparse.
fn independent(frames: &[Vec<u8>]) -> BTreeMap<Key, [u64; 4]> {
    let mut flows: BTreeMap<Key, [u64; 4]> = BTreeMap::new();
    for frame in frames {
        let sliced = SlicedPacket::from_ethernet(frame).unwrap();
        let (src, dst, ecn): (IpAddr, IpAddr, u8) = match sliced.net.as_ref().unwrap() {
            NetSlice::Ipv4(ip) => (
                ip.header().source().into(),
                ip.header().destination().into(),
                ip.header().ecn().value(),
            ),
            NetSlice::Ipv6(ip) => (
                ip.header().source().into(),
                ip.header().destination().into(),
                ip.header().traffic_class() & 3,
            ),
            _ => continue,
        };
        let (is_tcp, id, is_cnp) = match sliced.transport.as_ref().unwrap() {
            TransportSlice::Tcp(tcp) => (
                true,
                u32::from(tcp.source_port()) << 16 | u32::from(tcp.destination_port()),
                false,
            ),
            TransportSlice::Udp(udp) if udp.destination_port() == 4791 => (
                false,
                u32::from_be_bytes(udp.payload()[4..8].try_into().unwrap()) & 0xff_ffff,
                udp.payload()[0] == 0x81,
            ),
            _ => continue,
        };
        let counts = flows
            .entry((src, dst, is_tcp, id, sliced.vlan_ids().iter().map(|id| id.value()).collect()))
            .or_default();
        counts
            .iter_mut()
            .zip([1, frame.len() as u64, (ecn == 3).into(), is_cnp.into()])
            .for_each(|(sum, count)| *sum += count);
    }
    flows
}

fn key(flow: &Flow) -> Key {
    let (scope, (src, dst)) = (flow.key.scope, flow.hosts());
    (
        src,
        dst,
        !flow.is_roce(),
        flow.key.id,
        [scope.vlan(), scope.inner_vlan()].into_iter().flatten().collect(),
    )
}

fn by_read(frames: &[Vec<u8>]) -> (Vec<Flow>, Summary) {
    let mut analysis = Analysis::new(&Policy::default(), 1024, None);
    analysis.read("test", &pcap(frames.to_vec())[..]).unwrap();
    let traffic = analysis.finish();
    (traffic.flows, traffic.totals.summary())
}

/// Only `read` knows MRC's opcodes, which damage can give a packet.
fn is_mrc(frame: &[u8]) -> bool {
    let mut packet = Packet::default();
    parse(&mut Captured::whole(frame), Layer::ETHERNET, Mirrors::Everything, &mut packet);
    mrc::has_opcode(packet.opcode)
}

fn for_each_case(frame: impl Strategy<Value = Vec<u8>>, check: impl Fn(&[Vec<u8>])) {
    let _lab = Lab::new();
    let config = Config { cases: 6, max_shrink_iters: 30, ..seeded() };
    let test = |(frames, hook): (Vec<Vec<u8>>, usize)| {
        let loaded = Loaded::new(HookPoint::ALL[hook], "", Mode::Observe, 8192);
        frames.iter().for_each(|frame| assert_eq!(loaded.pass(frame).as_ref(), Some(frame)));
        let readings = |(flows, summary): (Vec<Flow>, Summary)| {
            (
                flows
                    .iter()
                    .map(|flow| ((key(flow), flow.key.scope.vni()), flow.reading()))
                    .collect::<BTreeMap<_, _>>(),
                summary,
            )
        };
        assert_eq!(readings(loaded.read()), readings(by_read(&frames)));
        check(&frames);
        Ok(())
    };
    TestRunner::new(config)
        .run(&(prop::collection::vec(frame, 500..1000), 0..3usize), test)
        .unwrap();
}

#[test]
fn all_three_agree_on_sound_packets() {
    need!(root);
    for_each_case(frame(), |frames| {
        let counts = |flow: &Flow| {
            [
                flow.packets(),
                flow.counts().bytes(),
                flow.counts().ce(),
                flow.carried().map_or(0, |carried| carried.cnp),
            ]
        };
        assert_eq!(
            by_read(frames)
                .0
                .iter()
                .map(|flow| (key(flow), counts(flow)))
                .collect::<BTreeMap<_, _>>(),
            independent(frames)
        );
    });
}

#[test]
fn the_kernel_and_read_agree_on_damaged_ones() {
    need!(root);
    // Only `read` looks inside GRE unless told to, so the damage must not make a packet into that.
    let without_gre = damaged().prop_filter("GRE", |frame| !frame.contains(&47));
    let without_gre = without_gre.prop_filter("MRC", |frame| !is_mrc(frame));
    for_each_case(without_gre, |frames| assert!(by_read(frames).1.malformed > 0));
}

#[test]
fn the_kernel_and_read_agree_on_a_mirror() {
    need!(root);
    let _lab = Lab::new();
    let test = |(frames, hook): (Vec<Vec<u8>>, usize)| {
        // The second round finds its flows and cells known.
        let frames = [&frames[..], &frames].concat();
        let loaded = Loaded::on_mirror(HookPoint::ALL[hook], false);
        frames.iter().for_each(|frame| assert_eq!(loaded.pass(frame).as_ref(), Some(frame)));
        let mut analysis = Analysis::new(&Policy::default(), 8192, None);
        analysis.take_for_mirror();
        analysis.read("test", &pcap(frames)[..]).unwrap();
        let traffic = analysis.finish();
        let counts = |flows: &[Flow]| -> BTreeMap<_, _> {
            let place = |flow: &Flow| flow.key.scope.0 & !(Scope::INGRESS | Scope::EGRESS);
            flows.iter().map(|flow| ((key(flow), place(flow)), flow.counts())).collect()
        };
        let (flows, summary) = loaded.read();
        assert_eq!(counts(&flows), counts(&traffic.flows));
        assert_eq!(summary, traffic.totals.summary());
        Ok(())
    };
    let config = Config { cases: 6, max_shrink_iters: 30, ..seeded() };
    let frames = prop::collection::vec(
        prop_oneof![enveloped(), twice_enveloped()].prop_filter("MRC", |it| !is_mrc(it)),
        500..1000,
    );
    TestRunner::new(config).run(&(frames, 0..3usize), test).unwrap();
}
