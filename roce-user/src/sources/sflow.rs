//! sFlow, as switches send it to a socket of ours.

use std::io;
use std::net::UdpSocket;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use roce_formats::capture::Collector;
use roce_model::flows::Totals;
use roce_model::policy::Policy;
use roce_model::{Ledger, Source, Turn};

pub struct Sflow {
    collector: Arc<Mutex<Collector>>,
    /// A flow with no sample for this long is finished.
    idle_timeout: Duration,
}

fn lock(collector: &Mutex<Collector>) -> MutexGuard<'_, Collector> {
    collector.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sflow {
    /// Receives on a thread of its own, which ends with the process.
    pub fn receive(
        socket: UdpSocket,
        collector: Collector,
        idle_timeout: Duration,
    ) -> io::Result<Self> {
        let collector = Arc::new(Mutex::new(collector));
        let shared = collector.clone();
        std::thread::Builder::new().name("sflow".into()).spawn(move || {
            let mut datagram = vec![0; 1 << 16];
            loop {
                // An unconnected socket fails only for a signal or for lack of memory.
                if let Ok(len) = socket.recv(&mut datagram) {
                    lock(&shared).receive(&datagram[..len]);
                }
            }
        })?;
        Ok(Self { collector, idle_timeout })
    }
}

impl Source for Sflow {
    fn name(&self) -> &'static str {
        "sFlow"
    }

    fn poll(&mut self, turn: Turn, ledger: &mut Ledger) -> Result<()> {
        let idle_timeout = (turn == Turn::Expire).then_some(self.idle_timeout);
        let mut collector = lock(&self.collector);
        collector.read(&mut ledger.live, idle_timeout);
        collector.read_ports(&mut ledger.ports, Instant::now());
        Ok(())
    }

    fn counts_packets(&self) -> bool {
        true
    }

    fn totals(&self, _: &Ledger) -> Option<Totals> {
        Some(lock(&self.collector).totals())
    }

    fn set_policy(&mut self, policy: &Policy) {
        lock(&self.collector).set_policy(policy);
    }
}
