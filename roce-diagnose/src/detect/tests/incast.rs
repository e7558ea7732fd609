use super::*;

pub fn cases() -> Vec<Case> {
    let slowed = |sender| Connection { sender, ce: 20, cnps: 5, ..HEALTHY };
    vec![
        fires("three senders at once", [1, 2, 3].map(slowed), Warn, RECEIVER).saying("3 senders"),
        silent("two senders", [1, 2].map(slowed)),
        silent(
            "three queue pairs of one sender",
            [1, 2, 3].map(|qp| Connection { qp: 0x20 + qp, ..slowed(1) }),
        ),
        silent(
            "the third is not slowed",
            [slowed(1), slowed(2), Connection { sender: 3, ..HEALTHY }],
        ),
        silent(
            "three senders in turn",
            [1, 2, 3].map(|sender| Connection {
                marked_at: Duration::from_secs(sender.into()),
                ..slowed(sender)
            }),
        ),
        fires(
            "the policy takes two for one",
            ([1, 2].map(slowed), policy("[thresholds]\nincast_senders = 2")),
            Warn,
            RECEIVER,
        ),
    ]
}
