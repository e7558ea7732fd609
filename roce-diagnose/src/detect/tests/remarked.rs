use super::*;

pub fn cases() -> Vec<Case> {
    let arrives_as = |dscp| Path { dscp_arrived: Some(Dscp::from_bits(dscp)), ..probes(0) };
    vec![
        fires("a hop resets the DSCP", at_two_hops(106, 2), Fail, HOPS)
            .saying("DSCP 26 at hop0 is 0 at hop1"),
        fires("a hop puts it right", at_two_hops(2, 106), Warn, HOPS),
        silent("it is wrong at both", at_two_hops(2, 2)),
        silent("only ECN differs", at_two_hops(106, 104)),
        silent(
            "the hops see different queue pairs",
            [HEALTHY, Connection { hops: 1, qp: 0x21, tos: 2, ..HEALTHY }],
        ),
        fires("a probe arrives in another class", arrives_as(0), Fail, PATH)
            .saying("DSCP 26 arrives as 0"),
        silent("a probe arrives in its own", arrives_as(26)),
    ]
}
