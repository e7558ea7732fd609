use super::*;

pub fn cases() -> Vec<Case> {
    let lossless = Tcp { tos: 106, ..TCP };
    vec![
        fires("TCP at DSCP 26", lossless, Warn, SENDER),
        silent("TCP at DSCP 24", Tcp { tos: 98, ..TCP }),
        silent("it is rewritten", Tcp { is_rewritten: true, ..lossless }),
        silent(
            "a rule puts it there",
            (lossless, policy("[[rule]]\nprotocol = \"tcp\"\ndscp = 26")),
        ),
        silent("RoCE at DSCP 26", HEALTHY),
    ]
}
