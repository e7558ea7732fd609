use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("the requests are wrong", Connection { tos: 2, ..HEALTHY }, Fail, PATH),
        fires(
            "the replies are wrong",
            Connection { reply_tos: 2, ..HEALTHY },
            Fail,
            "10.0.0.9 > 10.0.0.1",
        ),
        silent("both are wrong", Connection { tos: 2, reply_tos: 2, ..HEALTHY }),
        silent("the way back is not seen", Connection { tos: 2, shows_replies: false, ..HEALTHY }),
        silent(
            "the wrong ones were rewritten",
            Connection { tos: 2, is_rewritten: true, ..HEALTHY },
        ),
        silent(
            "one connection is right and another wrong",
            [HEALTHY, Connection { qp: 0x21, tos: 2, reply_tos: 2, ..HEALTHY }],
        ),
    ]
}
