//! The RDMA ports' own counters, and their queue pairs.

mod arrivals;
mod context;
mod owners;
mod paths;
mod psns;
mod queue_pairs;
mod records;
mod sampler;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use records::RecordSource;
use roce_enforce::counter_sets::SelectionHandle;
use roce_linux::Background;
use roce_model::flows::QueuePairFlows;
use roce_model::host::Port;
use roce_model::{Gap, Ledger, Source, Turn};
pub use sampler::{NicSample, NicScope, Sampler};

/// A driver that has not answered for this long counts as failed.
const STALLED: Duration = Duration::from_secs(10);
/// How long a reading may hold up the other sources before it is left to finish alone.
const SHORT_WAIT: Duration = Duration::from_millis(200);
/// The first reading takes longer, as it includes the settings.
const FIRST_WAIT: Duration = Duration::from_secs(1);

/// What the ports are to a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NicRole {
    /// The command shows only ports. It waits for them, and says so if there are none.
    Main,
    /// One source among others, which it must not hold up.
    Beside,
    /// One source among others, in a command that reads only once and so must wait for it.
    Once,
}

pub struct Nic {
    pub switch: SelectionHandle,
    role: NicRole,
    background: Background<NicSample>,
    /// The sample that the ledger has.
    counted: Option<Arc<NicSample>>,
    ports: Vec<Arc<Port>>,
    connections: Vec<(IpAddr, u32, u32, Option<IpAddr>)>,
    flows: QueuePairFlows,
    polls: u64,
}

impl Nic {
    /// Starts the thread that reads.
    pub fn watch(mut sampler: Sampler, role: NicRole) -> Result<Self> {
        Ok(Self {
            switch: sampler.switch(),
            role,
            background: Background::spawn(move || sampler.sample())?,
            counted: None,
            ports: Vec::new(),
            connections: Vec::new(),
            flows: QueuePairFlows::default(),
            polls: 0,
        })
    }

    /// The time since the ports were last read to the end.
    pub fn age(&self) -> Option<Duration> {
        self.background.latest().map(|(_, age)| age)
    }

    /// The names of the interfaces and devices of the ports that were not chosen.
    pub fn passed_over(&self) -> &[String] {
        self.counted.as_ref().map_or(&[], |sample| &sample.passed_over)
    }

    /// Whether the verbs kprobe's record was there to be read.
    pub fn has_record(&self) -> bool {
        self.counted.as_ref().is_some_and(|sample| sample.has_record)
    }

    fn count(&mut self, sample: Arc<NicSample>, ledger: &mut Ledger) {
        let elapsed = self.counted.as_ref().map(|before| sample.taken - before.taken);
        if self
            .counted
            .as_ref()
            .is_none_or(|before| !Arc::ptr_eq(&before.settings, &sample.settings))
        {
            self.ports = sample.settings.ports.iter().cloned().map(Arc::new).collect();
        }
        let ports = self.ports.iter().cloned().zip(sample.counters.iter().cloned());
        ledger.host = Some(sample.settings.clone());
        for device in sample.out_of_reach() {
            if self.ports.iter().all(|port| port.device != device) {
                ledger.forget_nic_ports(device);
            }
        }
        ledger.read_nic_ports(ports, elapsed.unwrap_or_default());
        ledger.queue_pairs = sample.queue_pairs.clone();
        if let Some(queue_pairs) = &sample.queue_pairs {
            self.flows.update(queue_pairs, &sample.settings.ports, &mut ledger.live);
        }
        let connections = sample.connections();
        if connections != self.connections {
            ledger.live.connections_mut().set_local(connections.iter().copied());
            self.connections = connections;
        }
        self.counted = Some(sample);
    }
}

impl Source for Nic {
    fn name(&self) -> &'static str {
        "NIC"
    }

    fn poll(&mut self, _: Turn, ledger: &mut Ledger) -> Result<()> {
        let wait = match self.role {
            NicRole::Main | NicRole::Once => STALLED,
            NicRole::Beside if self.polls == 0 => FIRST_WAIT,
            NicRole::Beside => SHORT_WAIT,
        };
        self.polls += 1;
        self.background.refresh(wait);
        if let Some((sample, _)) = self.background.latest()
            && self.counted.as_ref().is_none_or(|counted| !Arc::ptr_eq(counted, sample))
        {
            self.count(sample.clone(), ledger);
        }
        if let Some(sample) = &self.counted {
            ledger.gaps.extend(sample.gaps.iter().cloned());
            let has_none = sample.settings.ports.is_empty() && sample.out_of_reach().count() == 0;
            if self.role == NicRole::Main && has_none {
                ledger.gaps.push(Gap::NoPorts);
            }
        }
        for why in self.counted.iter().flat_map(|sample| &sample.unlisted) {
            ledger.gaps.push(Gap::SourceFailed { source: "queue pair list", why: why.clone() });
        }
        ensure!(
            self.background.waiting() < STALLED,
            "a driver has not answered for {STALLED:?}: see dmesg, and leave its device out with \
             --exclude"
        );
        Ok(())
    }
}
