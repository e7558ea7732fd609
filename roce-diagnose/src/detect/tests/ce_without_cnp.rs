use super::*;

pub fn cases() -> Vec<Case> {
    let unanswered = Connection { ce: 5, ..HEALTHY };
    let answered = |cnps| Connection { sender: 2, ce: 5, cnps, ..HEALTHY };
    let silent_port = || nic([(CeReceived, 5), (CnpSent, 0)]);
    let other_port = nic([(CeReceived, 5), (CnpSent, 5)]).with(|port| port.port = 2);
    let handling =
        |made_up| nic([(CeReceived, 5), (CnpSent, 0), (CnpHandled, 5), (CnpSlowRestart, made_up)]);
    vec![
        fires(
            "five marks and no CNP, where others get them",
            [unanswered, answered(5)],
            Warn,
            PATH,
        )
        .with_evidence([(CeReceived, 5), (CnpSent, 0)]),
        fires("no host sends CNPs", unanswered, Unknown, PATH),
        fires("others get too few to tell", [unanswered, answered(4)], Unknown, PATH),
        fires("the policy has CNPs", (unanswered, policy("[roce]\ncnp_dscp = 48")), Warn, PATH),
        silent("four marks", Connection { ce: 4, ..HEALTHY }),
        silent("one CNP answers them", Connection { ce: 50, cnps: 1, ..HEALTHY }),
        fires(
            "the way back is not seen",
            Connection { ce: 5, shows_replies: false, ..HEALTHY },
            Unknown,
            PATH,
        )
        .with_evidence([(CeReceived, 5)]),
        fires("a port sends none, and another does", [silent_port(), other_port], Warn, PORT)
            .with_evidence([(CeReceived, 5), (CnpSent, 0)]),
        fires("no port sends any", silent_port(), Unknown, PORT),
        fires("its peers send them", handling(0), Warn, PORT),
        fires("it has made those up itself", handling(5), Unknown, PORT),
        silent("a port sends one", nic([(CeReceived, 5), (CnpSent, 1)])),
        silent("a port does not count its CNPs", nic([(CeReceived, 5)])),
    ]
}
