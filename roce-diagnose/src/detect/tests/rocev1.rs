use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("one frame", packets(SourceKind::Capture, Class::RoceV1, 1), Warn, "RoCEv1")
            .saying("1 RoCEv1 packet"),
        silent(
            "RoCEv2 and other traffic",
            [Class::Roce, Class::Other].map(|class| packets(SourceKind::Capture, class, 9)),
        ),
    ]
}
