//! Tells the kernel which rules by tenant apply to each job.
//!
//! All of it follows from the policy, the cgroup tree and the schedulers' notes. So any process can
//! put it in force, and the agent has nothing to remember across a restart.

mod census;
mod maps;
mod status;

use std::path::{Path, PathBuf};

use anyhow::Result;
use roce_common::table::Stamp;
use roce_model::policy::Policy;

use super::DatapathMaps;
pub(super) use census::Census;
pub(super) use maps::{MAP_NAMES, TenantMaps};
pub use status::{RuleUse, TenantStatus, UnidentifiedCounts, UnidentifiedJob};

impl DatapathMaps {
    /// Looks at the jobs, and compares them with what the kernel has.
    pub(super) fn inspect_jobs(&self, root: &Path) -> Result<Option<TenantStatus>> {
        let Some((policy, census)) = self.census(root)? else { return Ok(None) };
        let stored = self.tenants()?.read(self.bank())?;
        Ok(Some(TenantStatus::of(&policy, &census, &stored)))
    }

    /// Gives the kernel the rules of the jobs that there are now. The caller holds the lock. It also
    /// returns [`Census::directories`].
    pub(super) fn update_jobs(&self, root: &Path) -> Result<Option<(TenantStatus, Vec<PathBuf>)>> {
        let Some((policy, census)) = self.census(root)? else { return Ok(None) };
        self.tenants()?.write(self.bank(), &census.entries)?;
        Ok(Some((TenantStatus::of(&policy, &census, &census.entries), census.directories)))
    }

    pub(super) fn with_counts(
        &self,
        status: TenantStatus,
        has_agent: bool,
    ) -> Result<TenantStatus> {
        Ok(TenantStatus { has_agent, unidentified: self.tenants()?.counts(), ..status })
    }

    /// `None` without a rule by tenant.
    fn census(&self, root: &Path) -> Result<Option<(Policy, Census)>> {
        let settings = self.settings()?;
        let policy = settings.policy()?;
        if !policy.has_tenants() {
            return Ok(None);
        }
        let census = Census::take(&policy, &settings.compile(&policy), root)?;
        Ok(Some((policy, census)))
    }

    fn bank(&self) -> usize {
        Stamp(self.control().stamp.get()).bank()
    }
}
