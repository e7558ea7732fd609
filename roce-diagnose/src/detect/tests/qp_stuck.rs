use roce_model::host::Activity;

use super::*;

pub fn cases() -> Vec<Case> {
    let stuck = |is_stuck| QueuePair {
        activity: Activity { is_stuck, ..Activity::default() },
        ..queue_pair(106)
    };
    vec![
        fires("nothing is acknowledged", stuck(Some(true)), Warn, JOB).saying("mlx5_0 QP 0x20"),
        silent("it moves on", stuck(Some(false))),
        silent("its driver does not tell", stuck(None)),
    ]
}
