//! Reads a port's bytes by priority, and what is counted for one queue pair.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use roce_linux::Root;
use roce_linux::host::counters::{Extent, without_the_devices};
use roce_linux::nldev::{Rdma, RdmaLink};
use roce_model::flows::psn::distance;
use roce_model::host::vocabulary::translate;
use roce_model::host::{Driver, Port, Raw};
use roce_model::self_test::{Burst, SetReading};
use roce_model::{Metric, Values};

use super::pair::BURST_BYTES;

/// Longer than most gaps between a training job's bursts.
const LEAST_WATCH: Duration = Duration::from_secs(1);
/// What a port may carry in that time, both ways together, for a sniffer to cost nothing.
const MOST_WHILE_QUIET: u64 = 10 << 20;

/// A reading of the physical port's counters, if it has them for all priorities.
#[derive(Clone, Copy)]
pub struct PriorityBytes([u64; 8]);

fn of_port(root: &Root, port: &Port) -> Values {
    translate(&without_the_devices(root, port, Extent::Useful), &port.links)
}

impl PriorityBytes {
    pub fn sent_by(root: &Root, port: &Port) -> Option<Self> {
        Self::among(&of_port(root, port), Metric::TxPriorityBytes)
    }

    fn among(values: &Values, metric: Metric) -> Option<Self> {
        let all: Option<Vec<u64>> = values.by_priority(metric)?.into_iter().collect();
        all?.try_into().ok().map(Self)
    }

    /// `None` if a counter was reset.
    fn since(self, before: Self) -> Option<[u64; 8]> {
        let rises = self.0.into_iter().zip(before.0).map(|(now, before)| now.checked_sub(before));
        rises.collect::<Option<Vec<u64>>>()?.try_into().ok()
    }

    pub fn burst_since(self, root: &Root, port: &Port, background: &Background) -> Option<Burst> {
        Some(Burst {
            payload: BURST_BYTES as u64,
            sent: Self::sent_by(root, port)?.since(self)?,
            background: background.0.get(&port.name())?.sent,
        })
    }
}

/// What the ports carried while we sent nothing, for those that tell.
pub struct Background(HashMap<String, Carried>);

struct Carried {
    sent: u64,
    received: u64,
}

impl Background {
    pub fn measure<'a>(root: &Root, ports: impl Iterator<Item = &'a Port>) -> Self {
        let read = |port: &Port| {
            let values = of_port(root, port);
            let among = |metric| PriorityBytes::among(&values, metric);
            among(Metric::TxPriorityBytes).zip(among(Metric::RxPriorityBytes))
        };
        let before: Vec<_> = ports.filter_map(|port| Some((port, read(port)?))).collect();
        if let Some(lag) = before.iter().map(|(port, _)| Driver::of(port).port_counters_lag).max() {
            std::thread::sleep(lag.max(LEAST_WATCH));
        }
        let carried = |(port, (sent, received)): (&Port, (PriorityBytes, PriorityBytes))| {
            let now = read(port)?;
            let (sent, received) = (now.0.since(sent)?, now.1.since(received)?);
            // A counter that several priorities share is in the sum as often, which errs on the safe side.
            Some((
                port.name(),
                Carried { sent: sent.iter().sum(), received: received.iter().sum() },
            ))
        };
        Self(before.into_iter().filter_map(carried).collect())
    }

    pub fn is_quiet(&self, port: &Port) -> bool {
        self.0.get(&port.name()).is_some_and(|it| it.sent + it.received <= MOST_WHILE_QUIET)
    }
}

/// What was counted for a queue pair of ours before it sent.
pub struct QpCounters {
    rdma: Rdma,
    link: RdmaLink,
    qp: u32,
    psn: io::Result<u32>,
    /// `None` if the driver has no sets.
    set: Option<io::Result<Raw>>,
}

impl QpCounters {
    /// It binds a counter set, as `qps --qp-counters` does. The kernel frees that with the queue pair,
    /// and takes the port out of its manual mode with the last (Linux 6.12, core/counters.c,
    /// `rdma_counter_free`). No optional counter is turned on, as that would outlast a killed process.
    pub fn start(rdma: Rdma, port: &Port, qp: u32) -> Option<Self> {
        let link = rdma.link(&port.device, port.port)?;
        let mut counters = Self { rdma, link, qp, psn: Ok(0), set: None };
        counters.psn = counters.read_psn();
        if Driver::of(port).counter_sets.is_some() {
            // In its automatic mode the kernel refuses, and has bound one already.
            let bound = counters.rdma.ask(&link.bind_request(qp, None));
            counters.set = Some(counters.read_set().or_else(|error| bound.and(Err(error))));
        }
        Some(counters)
    }

    fn read_psn(&mut self) -> io::Result<u32> {
        self.rdma.queue_pair(self.link, self.qp)?.send_psn.ok_or(io::ErrorKind::Unsupported.into())
    }

    fn read_set(&mut self) -> io::Result<Raw> {
        let mut sets = self.rdma.counter_sets(self.link)?.into_iter();
        let set =
            sets.find(|set| set.queue_pairs.contains(&self.qp)).ok_or(io::ErrorKind::NotFound)?;
        if set.queue_pairs.len() > 1 {
            return Err(io::Error::other("it shares one with others"));
        }
        Ok(set.counters)
    }

    /// How far its PSN has moved, and its set.
    pub fn finish(mut self) -> (Result<u32, String>, SetReading) {
        let now = self.read_psn();
        let set = self.set.take().map(|before| Ok::<_, io::Error>((before?, self.read_set()?)));
        let set = match set {
            None => SetReading::Unsupported,
            Some(Err(error)) => SetReading::Unreadable(error.to_string()),
            Some(Ok((before, now))) => {
                let rise = |(name, now): (String, u64)| {
                    let rise = now.checked_sub(*before.get(&name)?)?;
                    Some((name, rise))
                };
                SetReading::Rose(now.into_iter().filter_map(rise).collect())
            }
        };
        let advance = self.psn.and_then(|before| Ok(distance(before, now?)));
        (advance.map_err(|error| error.to_string()), set)
    }
}
