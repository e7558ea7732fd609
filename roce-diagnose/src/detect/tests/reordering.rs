use super::*;

pub fn cases() -> Vec<Case> {
    let late = Connection { late: 2, ..HEALTHY };
    vec![
        fires(
            "a port gets gaps, and resends nothing",
            rail([(OutOfSequence, 9000), (NakReceived, 0)]),
            Unknown,
            PORT,
        ),
        silent("it resends too", rail([(OutOfSequence, 9000), (NakReceived, 9000)])),
        fires("late packets and no NAK", late, Unknown, PATH).saying("2 packets came late"),
        fires(
            "the way back is not seen",
            Connection { shows_replies: false, ..late },
            Unknown,
            PATH,
        ),
        fires("the ACKs are cut short", Connection { hides_naks: true, ..late }, Unknown, PATH),
        silent("the receiver sent a NAK", Connection { naks: 1, ..late }),
        silent("another packet came twice", Connection { resent: 1, ..late }),
    ]
}
