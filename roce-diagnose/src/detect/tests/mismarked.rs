use super::*;

pub fn cases() -> Vec<Case> {
    let sent_megabytes = |lossy: u64, lossless: u64| {
        let megabytes = [
            (TxPriorityBytes.at(0), lossy),
            (TxPriorityBytes.at(3), lossless),
            (TxBytes.into(), lossy + lossless),
        ];
        nic(megabytes.map(|(series, count)| (series, count * 1_000_000)))
    };
    vec![
        fires("DSCP 0", Connection { tos: 2, ..HEALTHY }, Fail, SENDER)
            .saying("100 packets at DSCP 0"),
        fires("the replies alone", Connection { reply_tos: 162, ..HEALTHY }, Fail, RECEIVER)
            .saying("DSCP 40"),
        fires(
            "all were rewritten",
            Connection { tos: 2, is_rewritten: true, ..HEALTHY },
            Warn,
            SENDER,
        ),
        silent("the right DSCP without ECN", Connection { tos: 104, ..HEALTHY }),
        silent("a hop changed it, which is `remarked`", at_two_hops(106, 2)),
        fires("a queue pair", queue_pair(0), Fail, JOB).saying("1 QP at DSCP 0"),
        silent("a queue pair in the right class", queue_pair(106)),
        silent(
            "a queue pair in an allowed class",
            (queue_pair(160), policy("[roce]\nallow = [40]")),
        ),
        fires(
            "its driver may replace the class",
            (queue_pair(0), idle_nic().with(|port| port.driver = Some("bnxt_en".into()))),
            Warn,
            JOB,
        ),
        fires("under a tenth is on the lossless priority", sent_megabytes(901, 99), Fail, PORT)
            .saying("on priority 0"),
        silent("a tenth is on it", sent_megabytes(900, 100)),
        silent("too little was sent to tell", sent_megabytes(99, 0)),
        silent(
            "another class is allowed",
            (sent_megabytes(1000, 0), policy("[roce]\nallow = [40]")),
        ),
    ]
}
