//! Whether a NIC's PCIe link can carry its port's rate.

use roce_model::host::{Pcie, Port};
use roce_model::{Finding, Status};

use super::Compared;
use super::port::subject;
use crate::kinds;

/// What is left of the raw rate after encoding and the headers of 256-byte packets.
const EFFICIENCY: f32 = 0.9;
pub const FIX: &str = "reseat the card, or give it a slot that has all its lanes";

fn gigabits(lanes: u8, speed: f32) -> f32 {
    f32::from(lanes) * speed * EFFICIENCY
}

/// In Gb/s.
pub fn capacity(port: &Port) -> Option<f32> {
    port.pcie.map(|pcie| gigabits(pcie.lanes, pcie.speed))
}

/// Whether the link is enough for this port alone, at so many Gb/s.
pub fn carries(port: &Port, rate: f32) -> bool {
    capacity(port) >= Some(rate)
}

/// `None` for a port that has no link of its own, as a VF has not.
pub fn check(port: &Port, all: &[Port]) -> Option<Finding> {
    let Pcie { lanes, most_lanes, speed, highest_speed, bus, .. } = port.pcie?;
    let gigabits = gigabits(lanes, speed);
    let is_whole = lanes >= most_lanes && speed >= highest_speed;
    let is_on_card =
        |other: &&Port| bus.is_some() && other.pcie.is_some_and(|pcie| pcie.bus == bus);
    let of_card = || all.iter().filter(is_on_card).filter_map(Port::gigabits).sum::<f32>();
    // A card in a slot of the generation before is fine, if its ports need no more.
    let will_do = is_whole || port.gigabits().is_some_and(|rate| gigabits >= rate.max(of_card()));
    let compared = Compared {
        kind: kinds::PCIE_LINK,
        subject: &subject(port),
        what: "the PCIe link",
        origin: "current_link_width and current_link_speed in sysfs",
        severity: Status::Warn,
    };
    let found = format!("x{lanes} at {speed} GT/s");
    let finding =
        compared.judge(Some((found, will_do)), format!("x{most_lanes} at {highest_speed} GT/s"));
    if will_do {
        return Some(finding);
    }
    let cause = format!("it carries about {gigabits:.0} Gb/s for all of the card's ports");
    Some(finding.cause(cause).fix(FIX))
}
