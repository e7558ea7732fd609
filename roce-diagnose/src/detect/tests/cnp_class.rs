use super::*;

pub fn cases() -> Vec<Case> {
    let cnps_at = |cnp_dscp| Connection { ce: 9, cnps: 9, cnp_dscp, ..HEALTHY };
    vec![
        fires("CNPs at DSCP 0", cnps_at(0), Warn, RECEIVER).saying("9 CNPs at DSCP 0"),
        fires("CNPs in the data's class", cnps_at(26), Warn, RECEIVER),
        silent("CNPs at DSCP 48", cnps_at(48)),
        silent("the policy names their class", (cnps_at(46), policy("[roce]\ncnp_dscp = 46"))),
    ]
}
