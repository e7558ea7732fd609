use super::*;

pub fn cases() -> Vec<Case> {
    let forced = |asked, forced| QueuePair { forced_tos: Some(Tos(forced)), ..queue_pair(asked) };
    vec![
        fires("the device's class beats the job's", forced(160, 106), Warn, JOB)
            .saying("it asked for DSCP 40"),
        silent("both are the same", forced(106, 106)),
        silent("a wrong forced class is `mismarked`", forced(106, 160)),
    ]
}
