//! Which rules by tenant apply to a sender. It belongs to the format of the pinned maps.
//!
//! The kernel knows no partition or label. User space judges each job's cgroup by the rules, and
//! stores the result here. So a job costs one entry, and no change of the policy.

use crate::shared::{Mappable, Shared64};
use crate::verdict::{RuleMask, Sender};

/// Map names, which are also their names in a pin directory.
pub mod name {
    pub const CGROUPS: &str = "rocemark_cgrps";
    pub const UNIDENTIFIED: &str = "rocemark_unid";
}

/// For each copy of the policy.
pub const MAX_CGROUPS: u32 = 4096;
/// How far below the root a cgroup can have an entry.
pub const MAX_DEPTH: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct TenantRules {
    /// The rules that can match it. Those that ask for no tenant are among them.
    pub possible: RuleMask,
    /// Those of them that ask for what is not known of it.
    pub doubtful: RuleMask,
}

impl TenantRules {
    /// For a policy in which no rule asks for a tenant.
    pub const ALL: Self = Self { possible: [!0; 4], doubtful: [0; 4] };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct CgroupKey {
    pub id: u64,
    pub bank: u64,
}

/// Every cgroup on the way to an entry has one too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct CgroupEntry {
    pub own: TenantRules,
    /// The rules that may match a child which has no entry yet, as a job that has just begun.
    pub doubtful_below: RuleMask,
}

impl CgroupEntry {
    /// What holds for a child without an entry.
    #[inline(always)]
    pub fn inherited(&self) -> TenantRules {
        let and_below =
            |own: &RuleMask| core::array::from_fn(|at| own[at] | self.doubtful_below[at]);
        TenantRules {
            possible: and_below(&self.own.possible),
            doubtful: and_below(&self.own.doubtful),
        }
    }
}

/// Goes down from the root as far as there are entries.
#[inline(always)]
pub fn rules_of<'a>(
    sender: &impl Sender,
    entry_of: impl Fn(u64) -> Option<&'a CgroupEntry>,
) -> TenantRules {
    let Some(mut entry) = entry_of(sender.cgroup_at(0)) else { return TenantRules::ALL };
    for level in 1..=MAX_DEPTH {
        let id = sender.cgroup_at(level);
        if id == 0 {
            break;
        }
        match entry_of(id) {
            Some(deeper) => entry = deeper,
            None => return entry.inherited(),
        }
    }
    entry.own
}

/// A sender, with what has been found of its tenant.
pub struct OfTenant<'a, S>(pub &'a S, pub &'a TenantRules);

impl<S: Sender> Sender for OfTenant<'_, S> {
    #[inline(always)]
    fn cgroup_at(&self, level: u32) -> u64 {
        self.0.cgroup_at(level)
    }

    #[inline(always)]
    fn tenant(&self) -> Option<&TenantRules> {
        Some(self.1)
    }
}

/// What was left as it was, because its tenant was not known.
#[repr(C)]
pub struct Unidentified {
    /// Queue pairs and address handles.
    pub requests: Shared64,
    /// A GSO buffer counts once.
    pub packets: Shared64,
}

// SAFETY: `repr(C)`, and two shared words of one size.
unsafe impl Mappable for Unidentified {}
