//! Samples ports and queue pairs, again and again.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use roce_model::host::{Port, QueuePair, Raw, Snapshot};
use roce_model::policy::matches_any;

use super::probe::Probe;
use super::qp_counters::Binder;
use super::{Selection, counters, queue_pairs};
use crate::sources::host::{Configfs, inventory, read_settings};
use crate::sys::Root;
use crate::sys::nldev::Rdma;

/// Settings take a thousand reads for each port, and seldom change.
const SETTINGS_LIFE: Duration = Duration::from_secs(30);

/// What to sample.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub exclude: Vec<String>,
    /// Patterns of interfaces or RDMA devices; with none, every port.
    pub only: Vec<String>,
    pub queue_pairs: bool,
    pub qp_counters: Option<Selection>,
    pub configfs: Configfs,
}

impl Scope {
    pub fn admits(&self, port: &Port) -> bool {
        self.only.is_empty() || port.names().any(|name| matches_any(&self.only, name))
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub taken: Instant,
    /// Of the chosen ports only.
    pub settings: Arc<Snapshot>,
    /// For each port of `settings`.
    pub counters: Vec<Raw>,
    /// The names of the interfaces and devices of the ports that were not chosen.
    pub passed_over: Vec<String>,
    /// `None` if they were not asked for or cannot be listed.
    pub queue_pairs: Option<Arc<[QueuePair]>>,
}

impl Sample {
    /// Each connected queue pair under each address of its port, as pairing wants them.
    pub fn connections(&self) -> Vec<(IpAddr, u32, u32, Option<IpAddr>)> {
        let mut all = Vec::new();
        for port in &self.settings.ports {
            let mut addresses: Vec<IpAddr> =
                port.gids.iter().flatten().map(|gid| gid.address).collect();
            addresses.sort_unstable();
            addresses.dedup();
            for qp in self
                .queue_pairs
                .as_deref()
                .unwrap_or_default()
                .iter()
                .filter(|qp| *qp.device == port.device)
            {
                let fitting = addresses.iter().filter(|address| {
                    qp.peer.is_none_or(|peer| peer.is_ipv4() == address.is_ipv4())
                });
                all.extend(
                    fitting.filter_map(|&address| Some((address, qp.qp, qp.peer_qp?, qp.peer))),
                );
            }
        }
        all
    }
}

pub struct Sampler {
    root: Root,
    scope: Scope,
    rdma: Option<Rdma>,
    probe: Option<Probe>,
    binder: Option<Binder>,
    table: queue_pairs::Table,
    devices: Vec<String>,
    settings_read: Option<Instant>,
    settings: Arc<Snapshot>,
    passed_over: Vec<String>,
}

impl Sampler {
    pub fn new(root: Root, scope: Scope) -> Self {
        Self {
            root,
            binder: scope.qp_counters.map(Binder::new),
            scope,
            rdma: None,
            probe: None,
            table: queue_pairs::Table::default(),
            devices: Vec::new(),
            settings_read: None,
            settings: Arc::default(),
            passed_over: Vec::new(),
        }
    }

    /// Asks `rdma` instead of the kernel.
    pub fn with_rdma(mut self, rdma: Option<Rdma>) -> Self {
        self.rdma = rdma;
        self
    }

    /// Whether there is any RDMA device. It reads nothing from a driver.
    pub fn has_devices(&self) -> bool {
        !inventory::devices(&self.root, &self.scope.exclude).is_empty()
    }

    pub fn attach_probe(&mut self) -> Result<()> {
        anyhow::ensure!(self.root.is_live(), "--root is not the running kernel's tree");
        self.probe = Some(Probe::attach(&self.root)?);
        Ok(())
    }

    pub fn sample(&mut self) -> Sample {
        self.follow_devices();
        let taken = Instant::now();
        let read = |port| counters::read(&self.root, self.rdma.as_mut(), port);
        Sample {
            taken,
            counters: self.settings.ports.iter().map(read).collect(),
            settings: self.settings.clone(),
            passed_over: self.passed_over.clone(),
            queue_pairs: self.queue_pairs().map(Arc::from),
        }
    }

    fn follow_devices(&mut self) {
        let devices = inventory::devices(&self.root, &self.scope.exclude);
        if devices == self.devices
            && self.settings_read.is_some_and(|read| read.elapsed() < SETTINGS_LIFE)
        {
            return;
        }
        self.devices = devices;
        self.settings_read = Some(Instant::now());
        self.rdma = Rdma::open(&self.root).or(self.rdma.take());
        let mut settings = read_settings(&self.root, &self.scope.exclude, self.scope.configfs);
        let others: Vec<Port> =
            settings.ports.extract_if(.., |port| !self.scope.admits(port)).collect();
        self.passed_over = others.iter().flat_map(Port::names).map(String::from).collect();
        self.settings = Arc::new(settings);
    }

    fn queue_pairs(&mut self) -> Option<Vec<QueuePair>> {
        if !self.scope.queue_pairs {
            return None;
        }
        let rdma = self.rdma.as_mut()?;
        self.table.note(self.probe.as_mut().map(Probe::drain).unwrap_or_default());
        let mut queue_pairs =
            self.table.read(&self.root, rdma, &self.settings.ports.iter().collect::<Vec<_>>());
        if let Some(binder) = &mut self.binder {
            binder.update(rdma, &mut queue_pairs);
        }
        Some(queue_pairs)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if let Some((binder, rdma)) = self.binder.as_mut().zip(self.rdma.as_mut()) {
            binder.restore(rdma);
        }
    }
}
