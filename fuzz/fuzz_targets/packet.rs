//! The fast path's parser may decline a packet, but never differ from the full one.
#![no_main]

use roce_common::frame::{Captured, Frame};
use roce_common::packet::Packet;
use roce_common::parse::{Layer, Mirrors, Plain, parse, parse_plain};

struct Direct<'a>(Captured<'a>);

impl Frame for Direct<'_> {
    const PLAIN_ONLY: bool = true;

    fn header<const N: usize>(&mut self, offset: u32) -> Option<&[u8; N]> {
        self.0.header(offset)
    }

    fn wire_len(&self) -> u32 {
        self.0.wire_len
    }
}

struct Keep;

impl Plain<Direct<'_>> for Keep {
    type Output = Packet;

    fn packet(self, _: &mut Direct<'_>, packet: &Packet) -> Option<Packet> {
        Some(*packet)
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for wire_len in [bytes.len() as u32, 70_000, u32::MAX] {
        let (mut frame, mut packet) = (Captured { bytes, wire_len }, Packet::default());
        parse(&mut frame, Layer::RAW_IP, Mirrors::Opaque, &mut Packet::default());
        parse(&mut frame, Layer::ETHERNET, Mirrors::Unwrap, &mut packet);
        assert!(
            parse_plain(&mut Direct(frame), Packet::default(), Keep)
                .is_none_or(|fast| fast == packet)
        );
    }
});
