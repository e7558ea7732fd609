//! Turns the policy into configuration for other systems.

mod host;
mod openshift;
mod switch;

pub use host::{environment, network_manager, sysctl, systemd};
pub use openshift::openshift;
pub use switch::{os10, sonic};

/// `text` as one shell word.
fn quoted(text: &str) -> String {
    format!("'{}'", crate::text::printable(text).replace('\'', r"'\''"))
}
