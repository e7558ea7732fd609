//! What the writers of all dialects share.

use roce_model::host::wanted::share_of_each;
use roce_model::policy::{Dscp, Policy};

/// What the objects that are made on a switch are called.
pub const NAME: &str = "ROCEMARK";
/// Where a switch starts to mark, where it marks most, and how much that is. They are a starting
/// point for 100 to 400 Gb/s.
pub const ECN_MIN_KIB: u32 = 256;
pub const ECN_MAX_KIB: u32 = 2048;
pub const ECN_PERCENT: u32 = 5;

/// What is asked of a switch, beyond the policy.
pub struct SwitchRequest<'a> {
    pub ports: &'a [String],
    pub watchdog: bool,
}

impl SwitchRequest<'_> {
    pub(super) fn notice(comment: char, dialect: &str) -> String {
        format!(
            "{comment} {dialect}. NOT VERIFIED on a switch: compare it with your release's manual first.\n"
        )
    }

    pub(super) fn has_watchdog(&self, policy: &Policy) -> bool {
        self.watchdog && policy.host.pfc != 0
    }

    pub(super) fn for_each_port(&self, commands: impl Fn(&str) -> String) -> String {
        self.ports.iter().map(|port| commands(port)).collect()
    }
}

/// The priorities in a bitmap.
pub fn priorities(bitmap: u8) -> impl Iterator<Item = u8> {
    (0..8).filter(move |priority| bitmap >> priority & 1 != 0)
}

/// A priority of RoCE's data, and what a switch needs to know of it.
pub struct DataPriority {
    pub priority: u8,
    pub dscps: Vec<Dscp>,
    /// What the names of its objects end in. The first priority's have no ending.
    pub ending: String,
    /// Of the bandwidth.
    pub percent: u8,
}

impl DataPriority {
    pub fn all(policy: &Policy) -> Vec<Self> {
        let lanes = policy.lanes();
        let priorities = policy.data_priorities();
        let of = |&priority: &u8| Self {
            priority,
            dscps: lanes
                .iter()
                .filter(|lane| lane.priority == priority)
                .map(|lane| lane.dscp)
                .collect(),
            ending: if priority == policy.roce.priority {
                String::new()
            } else {
                format!("-{priority}")
            },
            percent: share_of_each(&priorities),
        };
        priorities.iter().map(of).collect()
    }

    /// As "26,24".
    pub fn dscp_list(&self) -> String {
        self.dscps.iter().map(Dscp::to_string).collect::<Vec<_>>().join(",")
    }
}
