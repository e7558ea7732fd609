//! The fast path may decline a packet, but never differ from the full parser.
#![no_main]

use roce_common::frame::Captured;
use roce_common::packet::Packet;
use roce_common::parse::{Layer, Mirrors, parse};
use roce_common::plain;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for wire_len in [bytes.len() as u32, 70_000, u32::MAX] {
        let mut frame = Captured { bytes, wire_len };
        let [mut full, mut fast] = [Packet::default(); 2];
        parse(&mut frame, Layer::RAW_IP, Mirrors::Opaque, &mut Packet::default());
        parse(&mut frame, Layer::ETHERNET, Mirrors::Unwrap, &mut full);
        let is_plain = plain::parse(&mut frame, &mut fast).is_some();
        assert_eq!(fast, if is_plain { full } else { Packet::default() });
        for mirrors in [Mirrors::Opaque, Mirrors::Everything] {
            let [mut full, mut fast] = [Packet::default(); 2];
            parse(&mut frame, Layer::ETHERNET, mirrors, &mut full);
            if plain::parse_enveloped(&mut frame, mirrors, &mut fast).is_some() {
                assert_eq!(fast, full);
            }
        }
    }
});
