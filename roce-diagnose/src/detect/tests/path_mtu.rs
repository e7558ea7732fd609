use super::*;

pub fn cases() -> Vec<Case> {
    let stuck = Connection { large_resends: Some(3), ..HEALTHY };
    let large = |sent, lost| Path { size: 4096, sent, ..probes(lost) };
    vec![
        fires("a large request is resent three times", stuck, Fail, PATH).saying("4154 bytes"),
        silent("it is resent twice", Connection { large_resends: Some(2), ..HEALTHY }),
        silent("no small one was answered", Connection { packets: 1, ..stuck }),
        silent("the receiver is not ready", Connection { rnr_naks: 1, ..stuck }),
        silent("NAKs are not in view", Connection { hides_naks: true, ..stuck }),
        fires("all large probes vanish", [probes(0), large(20, 20)], Fail, PATH)
            .saying("4096 bytes"),
        silent("one large probe arrives", [probes(0), large(20, 19)]),
        silent("only two large ones were sent", [probes(0), large(2, 2)]),
        silent("the small ones vanish too", [probes(20), large(20, 20)]),
    ]
}
