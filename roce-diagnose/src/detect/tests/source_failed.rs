use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires(
            "a source does not answer",
            Gap::SourceFailed { source: "NIC", why: "timed out".into() },
            Unknown,
            "NIC",
        )
        .saying("timed out"),
        fires(
            "a mirror has no packet socket",
            Gap::NoPacketSocket { why: "denied".into() },
            Unknown,
            "mirror",
        )
        .saying("denied"),
        silent("a mirror's socket only dropped frames", Gap::MirrorDropped { frames: 3 }),
    ]
}
