//! Devices that have just moved into a pod or out of one.
//!
//! CNI moves a device and its interface one after the other. The interface is down meanwhile, and
//! gets its name and its addresses later.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use roce_linux::pods::Locations;
use roce_model::host::{Port, Snapshot};

/// How long CNI may take for that.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Arrivals {
    /// By name, the id of each device's verbs device. A move changes it.
    ids: HashMap<String, u64>,
    /// By name, until when each device that has moved is settling.
    settling: HashMap<String, Instant>,
}

impl Arrivals {
    /// Whether the settings are worth reading again.
    pub fn have_settled(&self, now: Instant) -> bool {
        self.settling.values().any(|until| *until <= now)
    }

    /// Whether `port` has settled, and is still where it was read.
    pub fn has_stayed(&self, locations: &Locations, port: &Port) -> bool {
        let verbs = locations.verbs_of(&port.device);
        verbs.is_some_and(|verbs| self.ids.get(&port.device) == Some(&verbs.id))
            && !self.settling.contains_key(&port.device)
            && port.is_in_pod == locations.pod_of(&port.device).is_some()
    }

    /// Takes settings that were read just now. The state of a port that is not up yet becomes unknown.
    pub fn note(&mut self, locations: &Locations, settings: &mut Snapshot, now: Instant) {
        self.settling.retain(|_, until| *until > now);
        let before = std::mem::take(&mut self.ids);
        if settings.exclusive_namespaces != Some(true) {
            return;
        }
        for port in &mut settings.ports {
            let Some(verbs) = locations.verbs_of(&port.device) else { continue };
            self.ids.insert(port.device.clone(), verbs.id);
            if before.get(&port.device).is_some_and(|id| *id != verbs.id) {
                self.settling.insert(port.device.clone(), now + SETTLING);
            }
            if self.settling.contains_key(&port.device) && port.is_active() == Some(false) {
                port.state = None;
            }
        }
    }
}
