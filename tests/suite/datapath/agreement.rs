//! The kernel, `read` and an independent parser agree on random and damaged traffic.

use std::collections::BTreeMap;
use std::net::IpAddr;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use roce_common::frame::Captured;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{Layer, Mirrors, parse};
use roce_common::plain;
use roce_enforce::datapath::Point;
use roce_formats::capture::Analysis;
use roce_model::flows::{Flow, Summary};
use roce_model::policy::{Mode, Policy};

use crate::support::*;

fn frame() -> impl Strategy<Value = Vec<u8>> {
    let shape = (
        any::<bool>(),
        1..4u16,
        2..6u32,
        any::<u8>(),
        prop::collection::vec(1..0xfff0u16, 0..3),
        0..8u8,
    );
    (shape, 0..40u32, any::<u16>()).prop_map(|((is_v6, host, id, tos, tags, kind), psn, flags)| {
        let (src, dst) = if is_v6 { (v6(host), v6(9)) } else { (v4(host.into()), v4(9)) };
        let frame = match kind {
            0 => Frame::cnp(src, dst, id),
            1 => Frame::ack(src, dst, id, psn, flags as u8),
            2 | 3 => Frame::tcp(src, dst, (id as u16, 80), flags, psn as usize + 8),
            4 => Frame::new(src, dst, Body::Udp { dst_port: 53, payload: vec![0; 40] }),
            _ => Frame::write(src, dst, id, psn.wrapping_sub(20), 64),
        };
        match (frame.tos(tos).tagged(&tags), is_v6) {
            (frame, true) if tags.is_empty() => with_extensions(&frame, usize::from(flags % 3)),
            (frame, false) if tags.is_empty() => {
                edit_ipv4(&frame, |header| header.extend(vec![1; usize::from(flags % 3) * 4]))
            }
            (frame, _) => frame.build(),
        }
    })
}

fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let wrapped = (frame(), 0..3u8).prop_map(|(frame, wrap)| {
        if wrap == 0 {
            udp(4789, [&[8, 0, 0, 0, 0, 0, 7, 0][..], &frame].concat()).build()
        } else {
            frame
        }
    });
    (wrapped, prop::collection::vec((12..62usize, any::<u8>()), 0..3), 62..400usize).prop_map(
        |(mut frame, changes, len)| {
            changes.into_iter().for_each(|(at, byte)| frame[at] = byte);
            frame.truncate(len);
            frame
        },
    )
}

/// In any tunnel, over either IP version, and then damaged anywhere in its headers or cut short.
fn enveloped() -> impl Strategy<Value = Vec<u8>> {
    let outside = (0..9u8, any::<bool>(), any::<u8>(), prop::collection::vec(1..0xfff0u16, 0..3));
    let damage = prop::collection::vec((12..150usize, any::<u8>()), 0..2);
    (frame(), outside, damage, 62..600usize).prop_map(|(inner, outside, damage, len)| {
        let (kind, is_v6, tos, tags) = outside;
        let mut outer = match kind {
            0..5 => mirror(kind, &inner[..inner.len().min(len / 2 + 30)]),
            5 => udp(4789, [&[8, 0, 0, 0, 0, 0, 7, 0][..], &inner].concat()),
            6 => udp(6081, [&[1, 0, 0x65, 0x58, 0, 0, 7, 0, 0, 0, 0, 0][..], &inner].concat()),
            7 => udp(51820, inner),
            _ => return inner,
        };
        if is_v6 {
            outer.src = v6(201);
            outer.dst = v6(202);
        }
        let mut frame = outer.tos(tos).tagged(&tags).build();
        frame.truncate(len);
        for (at, byte) in damage {
            let at = 12 + at % (frame.len() - 12);
            frame[at] = byte;
        }
        frame
    })
}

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

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(4791), failure_persistence: None, ..Config::default() }
}

fn for_each_case(frame: impl Strategy<Value = Vec<u8>>, check: impl Fn(&[Vec<u8>])) {
    let _lab = Lab::new();
    let config = Config { cases: 6, max_shrink_iters: 30, ..seeded() };
    let test = |(frames, hook): (Vec<Vec<u8>>, usize)| {
        let loaded = Loaded::new(Point::ALL[hook], "", Mode::Observe, 8192);
        frames.iter().for_each(|frame| assert_eq!(loaded.pass(frame).as_ref(), Some(frame)));
        let readings = |(flows, summary): (Vec<Flow>, Summary)| {
            (
                flows
                    .iter()
                    .map(|flow| ((key(flow), flow.key.scope.vni()), flow.reading))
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
                flow.reading.counts.bytes(),
                flow.reading.counts.ce(),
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
    for_each_case(without_gre, |frames| assert!(by_read(frames).1.malformed > 0));
}

#[test]
fn the_fast_path_never_differs_from_the_parser() {
    let config = Config { cases: 20_000, ..seeded() };
    let recognised = std::cell::Cell::new(0);
    let test = |bytes: Vec<u8>| {
        let mut frame = Captured::whole(&bytes);
        let [mut full, mut fast] = [Packet::default(); 2];
        parse(&mut frame, Layer::ETHERNET, Mirrors::Unwrap, &mut full);
        let is_plain = plain::parse(&mut frame, &mut fast).is_some();
        recognised.set(recognised.get() + u32::from(is_plain));
        prop_assert_eq!(fast, if is_plain { full } else { Packet::default() });
        Ok(())
    };
    TestRunner::new(config).run(&damaged(), test).unwrap();
    assert!(recognised.get() > 500, "{recognised:?}");
}

#[test]
fn opening_an_envelope_never_differs_from_the_parser() {
    let tunnelled = std::cell::Cell::new(0);
    let test = |bytes: Vec<u8>| {
        for mirrors in [Mirrors::Opaque, Mirrors::Unwrap, Mirrors::Everything] {
            let mut frame = Captured::whole(&bytes);
            let [mut full, mut fast] = [Packet::default(); 2];
            parse(&mut frame, Layer::ETHERNET, mirrors, &mut full);
            if plain::parse_enveloped(&mut frame, mirrors, &mut fast).is_some() {
                prop_assert_eq!(fast, full);
                tunnelled.set(tunnelled.get() + u32::from(fast.key.scope.has(Scope::TUNNELLED)));
            }
        }
        Ok(())
    };
    TestRunner::new(Config { cases: 20_000, ..seeded() }).run(&enveloped(), test).unwrap();
    assert!(tunnelled.get() > 5000, "{tunnelled:?}");
}

#[test]
fn the_kernel_and_read_agree_on_a_mirror() {
    need!(root);
    let _lab = Lab::new();
    let test = |(frames, hook): (Vec<Vec<u8>>, usize)| {
        // The second round finds its flows and cells known.
        let frames = [&frames[..], &frames].concat();
        let loaded = Loaded::on_mirror(Point::ALL[hook], false);
        frames.iter().for_each(|frame| assert_eq!(loaded.pass(frame).as_ref(), Some(frame)));
        let mut analysis = Analysis::new(&Policy::default(), 8192, None);
        analysis.mirrors = Mirrors::Everything;
        analysis.read("test", &pcap(frames)[..]).unwrap();
        let traffic = analysis.finish();
        let counts = |flows: &[Flow]| -> BTreeMap<_, _> {
            let place = |flow: &Flow| flow.key.scope.0 & !(Scope::INGRESS | Scope::EGRESS);
            flows.iter().map(|flow| ((key(flow), place(flow)), flow.reading.counts)).collect()
        };
        let (flows, summary) = loaded.read();
        assert_eq!(counts(&flows), counts(&traffic.flows));
        assert_eq!(summary, traffic.totals.summary());
        Ok(())
    };
    let config = Config { cases: 6, max_shrink_iters: 30, ..seeded() };
    let frames = prop::collection::vec(enveloped(), 500..1000);
    TestRunner::new(config).run(&(frames, 0..3usize), test).unwrap();
}
