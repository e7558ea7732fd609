use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("ToS 26", Connection { tos: 26, ..HEALTHY }, Fail, SENDER)
            .saying("DSCP 6 is what the ToS byte 26 gives"),
        fires(
            "all were rewritten",
            Connection { tos: 26, is_rewritten: true, ..HEALTHY },
            Warn,
            SENDER,
        ),
        silent("ToS 30", Connection { tos: 30, ..HEALTHY }),
        fires("a queue pair with ToS 26", queue_pair(26), Fail, JOB),
        silent("a queue pair with ToS 30", queue_pair(30)),
        silent(
            "DSCP 0 is the default, though ToS 3 gives it",
            (queue_pair(3), policy("[roce]\ndscp = 3")),
        ),
    ]
}
