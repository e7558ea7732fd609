use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("it went down once", nic([(LinkDowns, 1)]), Fail, PORT)
            .with_evidence([(LinkDowns, 1)]),
        silent("it stayed up", nic([(LinkDowns, 0)])),
        fires("ten times in its life", nic([(LinkDowns, 10)]).in_its_life(), Warn, PORT),
        silent("nine times in its life", nic([(LinkDowns, 9)]).in_its_life()),
    ]
}
