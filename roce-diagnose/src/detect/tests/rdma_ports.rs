use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("ports were asked for", Gap::NoPorts, Unknown, "host"),
        silent("a capture needs none", HEALTHY),
        silent("more may be hidden in pods", (idle_nic(), Gap::ExclusiveNamespaces)),
    ]
}
