//! Follows the counters of switch ports from reading to reading, by their agent's clock.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use roce_model::flows::SourceKind;
use roce_model::host::Port;
use roce_model::text::printable;
use roce_model::{Meter, Values};

use super::agents::DatagramStream;
use super::counters::{CounterSample, InterfaceStatus, PortReading};
use super::step;

const MAX_PORTS: usize = 1 << 13;
const MAX_NAME_LEN: usize = 64;
/// Over less time a rate means little. What is passed over is in the next reading too.
const SHORTEST_STEP_MS: i32 = 500;
/// A port's stream has ended when so many readings in a row came in other ones.
const MAX_STRANGERS: u8 = 8;

/// Where a reading stands among its agent's.
#[derive(Clone, Copy)]
pub struct Position {
    pub stream: DatagramStream,
    /// How often the agent had restarted by then.
    pub restarts: u64,
    pub number: u32,
    pub uptime_ms: u32,
}

struct LatestReading {
    position: Position,
    reading: PortReading,
    /// The readings since then in other streams, such as those to a second collector.
    strangers: u8,
}

/// The switch ports that have sent counters, each with its latest reading.
#[derive(Default)]
pub struct SflowPorts {
    /// In the order in which they were first heard of.
    pub meters: Vec<Meter>,
    latest: Vec<LatestReading>,
    places: HashMap<(IpAddr, u32), usize>,
}

impl SflowPorts {
    /// Takes a reading, and tells whether there was room for its port.
    pub fn note(
        &mut self,
        position: Position,
        interface: InterfaceStatus,
        counters: &CounterSample<'_>,
    ) -> bool {
        let agent = position.stream.sender.agent;
        let newest = LatestReading { position, reading: counters.reading, strangers: 0 };
        let (at, step) = if let Some(&at) = self.places.get(&(agent, interface.index)) {
            if self.latest[at].passes_over(position) {
                return true;
            }
            let before = std::mem::replace(&mut self.latest[at], newest);
            (at, before.step_to(&self.latest[at]))
        } else if self.meters.len() < MAX_PORTS {
            self.places.insert((agent, interface.index), self.meters.len());
            self.meters.push(new_meter(agent, interface.index));
            self.latest.push(newest);
            (self.meters.len() - 1, None)
        } else {
            return false;
        };
        let meter = &mut self.meters[at];
        describe(Arc::make_mut(&mut meter.port), interface, counters.name);
        let (step, elapsed) = step.unwrap_or_default();
        meter.advance(&step::totals(&counters.reading), step, elapsed);
        true
    }
}

impl LatestReading {
    /// Whether a reading at `next` is of no use after this one.
    fn passes_over(&mut self, next: Position) -> bool {
        if next.stream != self.position.stream {
            self.strangers += 1;
            return self.strangers < MAX_STRANGERS;
        }
        self.elapsed_ms(next).is_some_and(|elapsed| elapsed < SHORTEST_STEP_MS)
    }

    /// `None` if the agent or the port's counters have started again.
    fn elapsed_ms(&self, next: Position) -> Option<i32> {
        let then = self.position;
        let ahead = next.number.wrapping_sub(then.number).cast_signed();
        let elapsed = next.uptime_ms.wrapping_sub(then.uptime_ms).cast_signed();
        let is_same_life = next.stream == then.stream && next.restarts == then.restarts;
        // A sample's number goes back to 1 when its counters are reset, even from 1.
        let goes_on = ahead > 0 || (ahead == 0 && elapsed == 0);
        (is_same_life && goes_on && elapsed >= 0).then_some(elapsed)
    }

    fn step_to(&self, next: &Self) -> Option<(Values, Duration)> {
        let elapsed = Duration::from_millis(self.elapsed_ms(next.position)?.try_into().ok()?);
        Some((step::between(&self.reading, &next.reading)?, elapsed))
    }
}

fn new_meter(agent: IpAddr, index: u32) -> Meter {
    let port = Port { device: agent.to_string(), port: index, ..Port::default() };
    Meter::new(SourceKind::Sflow, Some(agent.to_string()), Arc::new(port))
}

fn describe(port: &mut Port, interface: InterfaceStatus, name: Option<&[u8]>) {
    port.state = Some(if interface.is_up { Port::ACTIVE } else { Port::DOWN }.into());
    if let Some(name) = name {
        let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_LEN)]);
        port.netdev = Some(printable(&name).into());
    }
}
