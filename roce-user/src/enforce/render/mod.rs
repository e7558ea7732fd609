//! Turns the policy into configuration for other systems.

mod enterprise_sonic;
mod eos;
mod host;
mod junos;
mod nvue;
mod nxos;
mod openshift;
mod os10;
mod policy;
mod script;
mod sonic;

use roce_model::policy::Policy;

pub use enterprise_sonic::enterprise_sonic;
pub use eos::eos;
pub use host::{environment, network_manager, sysctl, systemd};
pub use junos::junos;
pub use nvue::nvue;
pub use nxos::nxos;
pub use openshift::openshift;
pub use os10::os10;
pub use policy::Votes;
pub use sonic::{sonic, sonic_warnings};

/// What the objects that are made on a switch are called.
const NAME: &str = "ROCEMARK";
/// Where a switch starts to mark, where it marks most, and how much that is. They are a starting
/// point for 100 to 400 Gb/s.
const ECN_MIN_KIB: u32 = 256;
const ECN_MAX_KIB: u32 = 2048;
const ECN_PERCENT: u32 = 5;

/// What is asked of a switch, beyond the policy.
pub struct Switch<'a> {
    pub ports: &'a [String],
    pub watchdog: bool,
}

impl Switch<'_> {
    fn notice(comment: char, dialect: &str) -> String {
        format!(
            "{comment} {dialect}. NOT VERIFIED on a switch: compare it with your release's manual first.\n"
        )
    }

    fn has_watchdog(&self, policy: &Policy) -> bool {
        self.watchdog && policy.host.pfc != 0
    }

    fn for_each_port(&self, commands: impl Fn(&str) -> String) -> String {
        self.ports.iter().map(|port| commands(port)).collect()
    }
}

/// The priorities in a bitmap.
fn priorities(bitmap: u8) -> impl Iterator<Item = u8> {
    (0..8).filter(move |priority| bitmap >> priority & 1 != 0)
}
