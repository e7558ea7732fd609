//! What `why` and `bundle` share: a short look at this node.

use std::time::Duration;

use anyhow::Result;
use roce_enforce::configfs;
use roce_linux::host::take_snapshot_with_pods;
use roce_linux::pods::Locations;
use roce_model::host::{PortFilter, QueuePair, Snapshot};
use roce_model::policy::Policy;

use super::Common;
use super::arguments::{Excluding, Pinned, duration};
use crate::sources::nic::{NicScope, RecordSource, Sampler};

#[derive(clap::Args)]
pub struct Watch {
    /// How long to watch this node [default: 3s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub excluding: Excluding,
    #[command(flatten)]
    pinned: Pinned,
}

pub struct Watched {
    pub before: Snapshot,
    pub after: Snapshot,
    /// `None` if they cannot be listed.
    pub queue_pairs: Option<Vec<QueuePair>>,
}

impl Watch {
    pub fn run(&self, common: &Common, policy: &Policy) -> Result<Watched> {
        let root = common.root()?;
        let exclude = self.excluding.patterns(policy);
        let take = || {
            take_snapshot_with_pods(
                &Locations::find(&root),
                &exclude,
                configfs::OPEN,
                Duration::ZERO,
            )
        };
        let before = take();
        if !before.ports.is_empty() {
            std::thread::sleep(self.duration.unwrap_or(Duration::from_secs(3)));
        }
        let after = take();
        let sampler = Sampler::new(
            root,
            NicScope {
                ports: PortFilter { exclude, ..PortFilter::of(policy) },
                ..NicScope::with_queue_pairs(policy)
            },
        );
        let sample = sampler.with_record(RecordSource::Pinned(self.pinned.pins())).sample();
        Ok(Watched { before, after, queue_pairs: sample.queue_pairs.map(|listed| listed.to_vec()) })
    }
}
