use roce_model::Meter;

use super::slow_link::at_speeds;
use super::*;

/// A lone port at 400 Gb/s that gets 1,000 packets a second, with so many damaged in each 10 s.
/// Only its last 10 s are judged.
fn nearly_idle(errors: &[u64]) -> Meter {
    let mut meter = at_speeds(&[400]);
    for &errors in errors {
        let step = Values::from_iter([(RxPackets, 10_000), (CrcErrors, errors)]);
        meter.advance(&step, step.clone(), Duration::from_secs(10));
    }
    (meter.growth, meter.watched) = (meter.step.clone(), meter.step_time);
    meter
}

pub fn cases() -> Vec<Case> {
    vec![
        fires("one wrong checksum", nic([(CrcErrors, 1)]), Warn, PORT)
            .with_evidence([(CrcErrors, 1)]),
        fires("ICRC errors alone", nic([(CrcErrors, 0), (IcrcErrors, 2)]), Warn, PORT)
            .with_evidence([(CrcErrors, 0), (IcrcErrors, 2)]),
        silent("a stray one on a port that waits for a job", nearly_idle(&[0, 0, 1])),
        fires("more than a stray few there", nearly_idle(&[0, 0, 3]), Warn, PORT),
        fires("one after the other there", nearly_idle(&[1, 1, 1]), Warn, PORT),
        silent("none", nic([(CrcErrors, 0), (SymbolErrors, 0)])),
        fires("100 in a NIC's life", nic([(CrcErrors, 100)]).in_its_life(), Warn, PORT),
        silent("99 in a NIC's life", nic([(CrcErrors, 99)]).in_its_life()),
        silent(
            "one frame in two counters is one",
            nic([(CrcErrors, 60), (SymbolErrors, 60)]).in_its_life(),
        ),
        fires("a switch's port", switch_port([(CrcErrors, 1)]), Warn, "leaf/1"),
        silent("a switch's whole life", switch_port([(CrcErrors, 1000)]).in_its_life()),
        silent("a switch's runts and giants", switch_port([(RxErrors, 1000)])),
    ]
}
