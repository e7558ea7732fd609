use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("packets only", idle_nic(), Unknown, PORT).saying("congestion and loss are unknown"),
        fires("sequence errors only", nic([(OutOfSequence, 0)]), Unknown, PORT)
            .saying("congestion is unknown"),
        silent("it counts marks", nic([(CeReceived, 0)])),
        silent("it counts the CNPs that it sends", nic([(CnpSent, 0)])),
        silent("Soft-RoCE has no ECN to count", nic([(OutOfSequence, 0)]).soft_roce()),
        silent("a switch's port", switch_port([(RxPackets, 0)])),
    ]
}
