use super::*;

pub fn cases() -> Vec<Case> {
    let failed = |is_interrupted| Path {
        failure: Some("no answer".into()),
        is_interrupted,
        sent: 0,
        ..probes(0)
    };
    vec![
        fires("no probe arrives", probes(20), Fail, PATH).saying("none of 20 probes arrives"),
        silent("one arrives", probes(19)),
        silent("another path works", [probes(20), Path { path: 1, ..probes(0) }]),
        fires("the responder does not answer", failed(false), Fail, PATH).saying("no answer"),
        fires("the responder ended meanwhile", failed(true), Unknown, PATH),
    ]
}
