//! A responder never answers with more than it got.
#![no_main]

use std::net::Ipv4Addr;
use std::time::Instant;

use rocemark::sources::probe::message::{Card, ProbeMessage, REQUEST_BYTES};
use rocemark::sources::probe::sessions::Sessions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(ProbeMessage::Welcome { card, .. }) = ProbeMessage::decode(bytes) {
        card.source_port(card.most_paths());
    }
    let card = Card {
        mtu: 4096,
        datagrams: roce_model::host::Datagrams::ByQueuePair,
        queue_pairs: vec![17; 64],
        forced_tos: None,
    };
    let mut sessions = Sessions::new(card, Instant::now());
    for part in bytes.chunks(64) {
        let mut request = [b"RCMK\x01", part].concat();
        request.resize(REQUEST_BYTES, 0);
        let answer = sessions.answer(Ipv4Addr::LOCALHOST.into(), &request, Instant::now(), drop);
        assert!(answer.unwrap_or_default().len() <= request.len());
    }
});
