//! Turns the policy into configuration for other systems. Each switch's writer lies beside its
//! reader, in [`crate::switch`].

mod host;
mod openshift;
mod policy;
mod script;

pub use self::host::{environment, network_manager, sysctl, systemd};
pub use self::openshift::openshift;
pub use self::policy::Votes;
pub use crate::switch::enterprise_sonic::render::enterprise_sonic;
pub use crate::switch::eos::render::eos;
pub use crate::switch::junos::render::junos;
pub use crate::switch::nvue::render::nvue;
pub use crate::switch::nxos::render::nxos;
pub use crate::switch::os10::render::os10;
pub use crate::switch::rendering::SwitchRequest;
pub use crate::switch::sonic::render::{sonic, sonic_warnings};
