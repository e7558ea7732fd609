use super::*;

pub fn cases() -> Vec<Case> {
    let not_ect = Connection { tos: 104, ..HEALTHY };
    let rewritten = Connection { tos: 0, is_rewritten: true, ..HEALTHY };
    vec![
        fires("data without ECN", not_ect, Warn, SENDER).saying("100 RoCE packets"),
        silent("only the ACKs lack it", Connection { reply_tos: 104, ..HEALTHY }),
        silent("half of the data has it", Connection { ce: 50, ..not_ect }),
        fires("under half has it", Connection { ce: 49, ..not_ect }, Warn, SENDER),
        silent("rewriting sets ECT", (rewritten, policy("[roce]\nect = true"))),
        fires(
            "rewriting leaves ECN alone",
            (rewritten, policy("[roce]\nect = false")),
            Warn,
            SENDER,
        ),
        silent("TCP", TCP),
    ]
}
