//! A week of a busy node: how large its history gets, and how fast any hour of it is answered.

use roce_formats::history::DEFAULT_BYTES;
use roce_model::host::vocabulary::{Holder, first_names};
use roce_model::{Metric, Split, Values};

use crate::processes::measure;
use crate::support::dice::Dice;
use crate::support::history::{MIDNIGHT, Recording, bytes_on_disk, job, marked_flow};
use crate::support::*;
use crate::{MIB, seconds};

const HOUR: u64 = 3600;
const WEEK: u64 = 7 * 24 * HOUR;

/// A second of a 400G port near its rate, with marks and pauses all the time, and loss now and then.
fn busy(dice: &mut Dice) -> Values {
    let mut values = Values::default();
    let has_name = |metric, holder| !first_names(holder, metric).is_empty();
    let of_nics =
        |&metric: &Metric| has_name(metric, Holder::Device) || has_name(metric, Holder::Netdev);
    for metric in Metric::of_ports().filter(of_nics) {
        if metric.split() == Split::Priority {
            (0..8).for_each(|priority| values.set(metric.at(priority), Some(0)));
        } else {
            values.set(metric, Some(0));
        }
    }
    let mut around = |mean: u64| Some(mean / 2 + dice.below(mean as usize) as u64);
    for metric in [Metric::RxPackets, Metric::TxPackets] {
        values.set(metric, around(8_000_000));
    }
    for (metric, by_priority) in
        [(Metric::RxBytes, Metric::RxPriorityBytes), (Metric::TxBytes, Metric::TxPriorityBytes)]
    {
        let bytes = around(8_000_000).map(|packets| packets * 4154);
        values.set(metric, bytes);
        values.set(by_priority.at(3), bytes);
        values.set(by_priority.at(0), around(100_000));
        values.set(by_priority.at(6), around(100_000));
    }
    for metric in [Metric::CeReceived, Metric::CnpSent, Metric::CnpHandled] {
        values.set(metric, around(50_000));
    }
    for metric in [Metric::RxPause, Metric::TxPause, Metric::RxPauseUs, Metric::TxPauseUs] {
        values.set(metric.at(3), around(2000));
    }
    values.set(Metric::OutOfSequence, Some(u64::from(dice.below(600) == 0)));
    values
}

pub fn run() {
    let dir = Dir::new();
    let file = dir.path("history.db");
    let mut recording = Recording::new(&file, DEFAULT_BYTES, 8);
    let mut dice = Dice(1);
    let mut largest = 0;
    let writing = seconds(|| {
        for second in 0..WEEK {
            let hour = (second / HOUR) as u32;
            if second.is_multiple_of(HOUR) {
                recording.queue_pairs = Some(job(1000 + hour, 16, 1000, 106).into());
            }
            let entry = recording.second(|_| busy(&mut dice));
            let flow = |at| marked_flow(1 + at, 16 * hour + at, 1000 + dice.below(9000) as u64);
            entry.counts.extend((0..16).map(flow));
            if second.is_multiple_of(20) {
                largest = largest.max(bytes_on_disk(&file));
            }
        }
    });
    recording.close();
    println!("a week: at most {:.1} MiB, written in {writing:.0} s", largest as f64 / MIB);

    let span = |hour: u64| [hour, hour + 1].map(|at| (MIDNIGHT as u64 + at * HOUR).to_string());
    let [since, until] = span(0);
    let first = Records::of(&format!("nic --history {file} --since {since} --until {until}"));
    assert!(!first.faults().contains(&"history-incomplete"), "the first hour was dropped");
    for command in ["nic", "qps"] {
        let time = |hour| {
            let [since, until] = span(hour);
            let question = ["--history", &file, "--since", &since, "--until", &until];
            measure(&[&["rocemark", command][..], &question].concat()).0
        };
        let slowest = (0..WEEK / HOUR).map(time).fold(0.0, f64::max);
        println!("{command} --since, the slowest of all hours: {slowest:.2} s");
    }
}
