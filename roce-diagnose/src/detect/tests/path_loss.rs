use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("three are lost", probes(3), Fail, PATH).saying("3 of 20 probes"),
        fires("two are lost", probes(2), Warn, PATH),
        silent("none is lost", probes(0)),
        silent("all are lost, which is `unreachable`", probes(20)),
        silent(
            "all large ones are lost, which is `path-mtu`",
            [probes(0), Path { size: 4096, ..probes(20) }],
        ),
        fires("one of two paths is dead", [probes(0), Path { path: 1, ..probes(20) }], Fail, PATH)
            .saying("on 1 of 2 paths"),
    ]
}
