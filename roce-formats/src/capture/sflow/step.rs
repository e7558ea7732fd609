//! How far a port's counters grew between two readings. All but those of bytes wrap at 32 bits.

use roce_model::{Metric, Values};

use super::counters::{DirectionCounters, PortReading};

/// A counter of rare events that would have grown by more to wrap was cleared instead.
const LARGEST_WRAP: u32 = 1 << 28;
/// Agents may leave a frame's four bytes of checksum out.
const SHORTEST_FRAME: u64 = 60;

/// The counters were cleared in between, so none of them tells what it counted.
struct Cleared;

type CounterDelta = Result<Option<u64>, Cleared>;

/// The reading itself, as the growth since the counters were zero.
pub fn totals(reading: &PortReading) -> Values {
    let packets = |traffic: &DirectionCounters| sum_of_packets(traffic.packets.map(widen));
    let mut values = Values::default();
    values.set(Metric::RxBytes, reading.received.bytes);
    values.set(Metric::TxBytes, reading.sent.bytes);
    values.set(Metric::RxPackets, packets(&reading.received));
    values.set(Metric::TxPackets, packets(&reading.sent));
    values.set(Metric::PauseFrames, sum_of_both(reading.pause_frames.map(widen)));
    for (metric, counter) in plain_counters(reading) {
        values.set(metric, widen(counter));
    }
    values
}

/// `None` if the counters were cleared in between.
pub fn between(then: &PortReading, now: &PortReading) -> Option<Values> {
    growth(then, now).ok()
}

fn growth(then: &PortReading, now: &PortReading) -> Result<Values, Cleared> {
    let mut values = Values::default();
    values.set(Metric::RxBytes, bytes(&then.received, &now.received)?);
    values.set(Metric::TxBytes, bytes(&then.sent, &now.sent)?);
    values.set(Metric::RxPackets, packets(&then.received, &now.received)?);
    values.set(Metric::TxPackets, packets(&then.sent, &now.sent)?);
    let frames =
        |side: usize| events(then.pause_frames[side], now.pause_frames[side], LARGEST_WRAP);
    values.set(Metric::PauseFrames, sum_of_both([frames(0)?, frames(1)?]));
    for ((metric, then), (_, now)) in plain_counters(then).into_iter().zip(plain_counters(now)) {
        values.set(metric, events(then, now, LARGEST_WRAP)?);
    }
    Ok(values)
}

/// Those that are a metric by themselves.
fn plain_counters(reading: &PortReading) -> [(Metric, Option<u32>); 7] {
    [
        (Metric::CrcErrors, reading.fcs_errors),
        (Metric::RxErrors, reading.received.errors),
        (Metric::TxErrors, reading.sent.errors),
        (Metric::RxDiscardsAll, reading.received.discards),
        (Metric::TxDiscards, reading.sent.discards),
        (Metric::PauseUs, reading.pause_us),
        (Metric::PauseStorms, reading.pause_storms),
    ]
}

fn bytes(then: &DirectionCounters, now: &DirectionCounters) -> CounterDelta {
    let Some((then, now)) = then.bytes.zip(now.bytes) else { return Ok(None) };
    now.checked_sub(then).map(Some).ok_or(Cleared)
}

fn packets(then: &DirectionCounters, now: &DirectionCounters) -> CounterDelta {
    let most = bytes(then, now)?.map(|bytes| bytes / SHORTEST_FRAME);
    let largest_wrap = most.map_or(LARGEST_WRAP, |most| most.try_into().unwrap_or(u32::MAX));
    // Bytes and packets are not read at one instant.
    let largest_wrap = largest_wrap.max(LARGEST_WRAP);
    let kind = |at: usize| events(then.packets[at], now.packets[at], largest_wrap);
    let Some(packets) = sum_of_packets([kind(0)?, kind(1)?, kind(2)?]) else { return Ok(None) };
    // So many bytes leave room for a whole turn of the counter that cannot be seen.
    if most >= Some(packets + (1 << 32)) {
        return Ok(None);
    }
    Ok(Some(packets))
}

fn events(then: Option<u32>, now: Option<u32>, largest_wrap: u32) -> CounterDelta {
    let Some((then, now)) = then.zip(now) else { return Ok(None) };
    let step = now.wrapping_sub(then);
    if now < then && step > largest_wrap {
        return Err(Cleared);
    }
    Ok(Some(step.into()))
}

/// hsflowd counts all packets as unicast where it cannot tell them apart.
fn sum_of_packets([unicast, multicast, broadcast]: [Option<u64>; 3]) -> Option<u64> {
    Some(unicast? + multicast.unwrap_or(0) + broadcast.unwrap_or(0))
}

fn sum_of_both([one, other]: [Option<u64>; 2]) -> Option<u64> {
    Some(one? + other?)
}

fn widen(counter: Option<u32>) -> Option<u64> {
    counter.map(u64::from)
}
