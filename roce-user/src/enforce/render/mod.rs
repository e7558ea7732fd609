//! Turns the policy into configuration for other systems.

mod host;
mod openshift;
mod os10;
mod script;
mod sonic;

pub use host::{environment, network_manager, sysctl, systemd};
pub use openshift::openshift;
pub use os10::os10;
pub use sonic::{sonic, sonic_warnings};

/// What the objects that are made on a switch are called.
const NAME: &str = "ROCEMARK";
/// Where a switch starts to mark, where it marks most, and how much that is. They are a starting
/// point for 100 to 400 Gb/s.
const ECN_MIN_KIB: u32 = 256;
const ECN_MAX_KIB: u32 = 2048;
const ECN_PERCENT: u32 = 5;

/// The priorities in a bitmap.
fn priorities(bitmap: u8) -> impl Iterator<Item = u8> {
    (0..8).filter(move |priority| bitmap >> priority & 1 != 0)
}
