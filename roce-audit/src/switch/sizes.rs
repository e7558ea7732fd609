//! Whether the sizes in a switch's file can do their work.

use roce_model::Status;

use super::chain::{Basis, Curve, Lookup};
use super::line::Line;

/// A RoCE packet of the largest MTU, 4096, with its headers.
const PACKET_BYTES: u64 = 4200;
/// A signal takes 5 ns for a metre, so there and back holds 1.25 bytes for each Gb/s.
const CABLE_BYTES_PER_GIGABIT_METRE: f64 = 1.25;
/// Twice the whole buffer of the largest switch chips that keep packets on the chip. Those with
/// outside memory could get there, after 10 ms at 400 Gb/s.
const UNREACHED_BYTES: u64 = 512 << 20;

/// A link's speed in Gb/s, and its length in metres.
pub type Cable = (f64, f64);

/// Judges `bytes` of room for what arrives after a pause is due. That is at least the packet that
/// the pause waits for, the one that the peer has begun, and what is on the cable. A peer's own
/// delay comes on top, so this is a floor that no sound switch is below.
pub fn headroom(bytes: u64, cable: Option<Cable>, basis: impl Basis) -> Lookup<()> {
    let in_flight =
        cable.map_or(0.0, |(gigabits, metres)| gigabits * metres * CABLE_BYTES_PER_GIGABIT_METRE);
    let least = (in_flight as u64).saturating_add(2 * PACKET_BYTES);
    let lookup = Lookup::is((), basis);
    if bytes >= least {
        return lookup;
    }
    let why = format!(
        "{} leaves {bytes} bytes, and {least} or more can arrive after a pause",
        lookup.basis
    );
    Lookup { line: lookup.line, ..Lookup::broken(why) }
        .fix("give it the headroom that the vendor lists for this speed and cable")
}

/// Of "pause buffer-size N pause-threshold N", whose numbers count `unit` bytes.
pub fn headroom_of_pause(pause: Option<&Line>, unit: u64) -> Lookup<()> {
    let judge = |line: &Line| {
        let size = line.number_after("buffer-size")?;
        let room = size.saturating_sub(line.number_after("pause-threshold")?);
        Some(headroom(room.saturating_mul(unit), None, line))
    };
    pause.and_then(judge).unwrap_or_else(Lookup::platforms_headroom)
}

/// Whether a queue with this curve marks usefully, and what it does.
pub fn marking(curve: &Curve) -> (Status, String) {
    let range = curve
        .thresholds
        .map_or(String::new(), |[min, max]| format!(", from {min} to {max} {}", curve.unit));
    let in_bytes = |[min, max]: [u64; 2]| {
        let step = ["bytes", "kbytes", "mbytes"].iter().position(|unit| **unit == *curve.unit)?;
        Some([min, max].map(|number| number.saturating_mul(1 << (10 * step))))
    };
    let bytes = curve.thresholds.and_then(in_bytes);
    let is_full = |[min, _]: [u64; 2]| curve.unit.starts_with("percent") && min >= 100;
    if curve.thresholds.is_some_and(|[min, max]| min > max) {
        (Status::Fail, format!("has thresholds that run backwards{range}"))
    } else if curve.thresholds.is_some_and(is_full)
        || bytes.is_some_and(|[min, _]| min >= UNREACHED_BYTES)
    {
        (Status::Fail, format!("marks too late for any buffer{range}"))
    } else if curve.percent == Some(0) {
        (Status::Warn, format!("marks with probability 0{range}"))
    } else if curve.thresholds.is_some_and(|[_, max]| max == 0)
        || bytes.is_some_and(|[_, max]| max < PACKET_BYTES)
    {
        (Status::Warn, format!("marks fully as soon as one packet waits{range}"))
    } else {
        (Status::Pass, format!("marks CE{range}"))
    }
}
