use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("exclusive mode", Gap::ExclusiveNamespaces, Unknown, "host"),
        silent("shared mode, with no port", Gap::NoPorts),
    ]
}
