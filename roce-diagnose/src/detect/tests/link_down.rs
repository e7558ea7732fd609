use super::*;

pub fn cases() -> Vec<Case> {
    let in_state = |state: &str| idle_nic().with(|port| port.state = Some(state.into()));
    vec![
        fires("it is down", in_state("DOWN"), Warn, PORT).saying("DOWN"),
        fires("it has not come up yet", in_state("INIT"), Warn, PORT),
        silent("it is active", in_state("ACTIVE")),
        silent("it waits for a pod", in_state("DOWN").with(|port| port.is_spare = true)),
        silent("its state is unknown", idle_nic()),
    ]
}
