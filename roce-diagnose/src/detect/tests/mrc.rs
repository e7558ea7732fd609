use super::*;

pub fn cases() -> Vec<Case> {
    let mrc = Connection { is_mrc: true, ..HEALTHY };
    vec![
        fires("two connections", [mrc, Connection { sender: 2, ..mrc }], Unknown, "MRC")
            .saying("400 packets"),
        fires("it is rewritten", Connection { tos: 42, is_rewritten: true, ..mrc }, Warn, "MRC"),
        silent("RC", HEALTHY),
    ]
}
