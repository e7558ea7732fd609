use roce_model::host::OutOfReach;

use super::*;

pub fn cases() -> Vec<Case> {
    let hidden = Gap::OutOfReach { device: "mlx5_4".into(), why: OutOfReach::NoCapability };
    vec![
        fires("a device cannot be read", hidden, Unknown, "mlx5_4"),
        fires("exclusive mode", Gap::ExclusiveNamespaces, Unknown, "host"),
        silent("shared mode, with no port", Gap::NoPorts),
    ]
}
