use super::*;

pub fn cases() -> Vec<Case> {
    let not_ect = Connection { tos: 104, ..HEALTHY };
    let rewritten = Connection { tos: 0, is_rewritten: true, ..HEALTHY };
    let capable = Connection { sender: 2, ..HEALTHY };
    vec![
        fires("data without ECN", [not_ect, capable], Warn, SENDER).saying("100 RoCE packets"),
        fires("no data has ECN", not_ect, Unknown, SENDER).saying("PFC alone"),
        fires("a port sends CNPs", (not_ect, nic([(CnpSent, 5)])), Warn, SENDER),
        fires("the policy asks for it", (not_ect, policy("[roce]\nect = true")), Warn, SENDER),
        silent("only the ACKs lack it", Connection { reply_tos: 104, ..HEALTHY }),
        silent("half of the data has it", Connection { ce: 50, ..not_ect }),
        fires("under half has it", [Connection { ce: 49, ..not_ect }, capable], Warn, SENDER),
        silent("rewriting sets ECT", (rewritten, policy("[roce]\nect = true"))),
        fires(
            "rewriting leaves ECN alone",
            ([rewritten, capable], policy("[roce]\nect = false")),
            Warn,
            SENDER,
        ),
        silent("TCP", TCP),
    ]
}
