//! What changed at some moment, and what that cost.

use strum::IntoStaticStr;

use crate::baseline::Measure;
use crate::timeline::PortId;

/// A measure that went from one level to another.
#[derive(Clone, Debug)]
pub struct ChangePoint {
    pub time: f64,
    pub measure: Measure,
    pub ports: Vec<PortId>,
    /// Each is the median of the ports'.
    pub before: f64,
    pub after: f64,
}

/// How an impact is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ImpactBasis {
    /// The ports' throughput, against theirs before or after.
    Throughput,
    /// The same, against that of a time which the user has chosen.
    Baseline,
    /// The times of a job's collectives, against those of another time.
    Steps,
    /// An estimate, with no other time in view: for how much longer than any sound link the faulty
    /// one is busy with the same work.
    LinkTime,
}

#[derive(Clone, Debug)]
pub struct Impact {
    /// The share of throughput that was lost. Steps that take twice as long are a share of 0.5.
    pub share: f64,
    pub basis: ImpactBasis,
    /// The hosts' ports that were slowed.
    pub ports: Vec<PortId>,
    /// The jobs that had queue pairs on them.
    pub jobs: Vec<String>,
}
