//! Which findings are shown, and which of them fail the command.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use roce_model::{Finding, Status};

/// The values of `--fail-on`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FailLevel {
    Fail,
    /// Or fail
    Warn,
    /// Anything that is not a pass
    Unknown,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Gate {
    /// Leave out what passes; a table then has only findings, and flows with trouble
    #[arg(long, global = true)]
    pub problems: bool,
    /// Exit with status 1 if a finding is as bad as this
    #[arg(long, global = true, value_enum, value_name = "STATUS", ignore_case = true)]
    fail_on: Option<FailLevel>,
    /// Short for --fail-on fail
    #[arg(long, global = true)]
    strict: bool,
    /// Every printer of a command shares it.
    #[arg(skip)]
    has_failed: Arc<AtomicBool>,
}

impl Gate {
    pub fn note(&self, findings: &[Finding]) {
        let mildest = match self.fail_on {
            None if self.strict => Status::Fail,
            None => return,
            Some(FailLevel::Fail) => Status::Fail,
            Some(FailLevel::Warn) => Status::Warn,
            Some(FailLevel::Unknown) => Status::Unknown,
        };
        if findings.iter().any(|finding| finding.status <= mildest) {
            self.has_failed.store(true, Relaxed);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn shows(&self, finding: &Finding) -> bool {
        !self.problems || finding.status != Status::Pass
    }
}
