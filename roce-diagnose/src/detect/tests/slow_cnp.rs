use super::*;

pub fn cases() -> Vec<Case> {
    let delayed = |cnps, microseconds| Connection {
        ce: cnps,
        cnps,
        cnp_delay: Duration::from_micros(microseconds),
        ..HEALTHY
    };
    vec![
        fires("five CNPs after 520 µs", delayed(5, 520), Warn, "10.0.0.1#0x120 > 10.0.0.9#0x20")
            .saying("median of 5"),
        silent("five after 500 µs", delayed(5, 500)),
        silent("four after 520 µs", delayed(4, 520)),
        silent(
            "the policy allows longer",
            (delayed(5, 520), policy("[thresholds]\nslow_cnp = \"1ms\"")),
        ),
    ]
}
