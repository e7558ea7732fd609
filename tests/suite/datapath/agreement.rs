//! The parser's fast paths agree with its general one.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use roce_common::frame::Captured;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{Layer, Mirrors, parse};
use roce_common::plain;

use crate::fixtures::datapath_agreement::*;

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
    tunnelled.set(0);
    TestRunner::new(Config { cases: 20_000, ..seeded() }).run(&twice_enveloped(), test).unwrap();
    assert!(tunnelled.get() > 2000, "{tunnelled:?}");
}
