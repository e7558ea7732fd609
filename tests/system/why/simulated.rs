//! `why` on simulated fabrics whose evidence is spoilt.

use std::collections::BTreeMap;

use crate::fixtures::why_simulated::*;
use crate::support::dice::Dice;
use crate::support::scenarios::{Inputs, Simulated, causes_of, is_same};
use crate::support::*;

/// The scenario's files in another order, with other names for its nodes, other clocks, and perhaps
/// without a third of the nodes. Returns them, and the new names.
fn spoilt(
    scenario: &Simulated,
    dice: &mut Dice,
    dir: &Dir,
    leaves_out: bool,
) -> (Vec<String>, BTreeMap<String, String>) {
    let files = scenario.files(Inputs::All);
    let text = |name: &str| {
        sh(&format!("zstd -dc {}", files.iter().find(|file| file.contains(name)).unwrap()))
    };
    let (links, counters) = (text("links.csv"), text("counters.csv"));
    let mut names = BTreeMap::new();
    let mut skews = BTreeMap::new();
    for node in counters.lines().skip(1).map(|row| row.split(',').nth(1).unwrap()) {
        let number = names.len();
        names.entry(node.to_owned()).or_insert_with(|| format!("n{}x{number}", dice.below(100)));
        skews.entry(node).or_insert_with(|| {
            (!leaves_out || dice.below(3) > 0).then(|| dice.below(2001) as f64 / 1000.0 - 1.0)
        });
    }
    let renamed = |row: &str| {
        row.split(',')
            .map(|cell| names.get(cell).map_or(cell, String::as_str))
            .collect::<Vec<_>>()
            .join(",")
            + "\n"
    };
    let skewed = |row: &str| {
        let (time, rest) = row.split_once(',')?;
        let Ok(time) = time.parse::<f64>() else { return Some(renamed(row)) };
        Some(renamed(&format!("{:.6},{rest}", time + skews[rest.split(',').next()?]?)))
    };
    let mut inputs = vec![
        dir.write("a", links.lines().map(renamed).collect::<String>()),
        dir.write("b", counters.lines().filter_map(skewed).collect::<String>()),
    ];
    for file in files.iter().filter(|file| file.contains(".pcap")) {
        let host = file.rsplit('/').next().unwrap().split('.').next().unwrap();
        if let Some(skew) = skews[host] {
            sh(&format!("zstd -dc {file} | editcap -F nsecpcap -t {skew} - {}", dir.path(host)));
            inputs.push(dir.path(host));
        }
    }
    for at in 0..inputs.len() {
        inputs.swap(at, dice.below(at + 1));
    }
    (inputs, names)
}

#[test]
fn names_order_clocks_and_missing_nodes_never_give_a_confident_wrong_answer() {
    need!("editcap", "zstd");
    let mut dice = Dice(15);
    for scenario in scenarios() {
        let rounds = if scenario.files(Inputs::Captures).len() > 1 { 3 } else { 12 };
        for round in 0..rounds {
            let dir = Dir::new();
            let (inputs, names) = spoilt(&scenario, &mut dice, &dir, round > 0);
            let mut causes = causes_of(&inputs.join(" "));
            for (cause, field) in (0..causes.len()).flat_map(|at| [(at, "node"), (at, "peer")]) {
                causes[cause][field] = json!(
                    names.iter().find(|(_, new)| causes[cause][field] == **new).map(|(old, _)| old)
                );
            }
            assert!(
                round > 0 || scenario.is_answered_by(&causes),
                "{}: {causes:#?}",
                scenario.name
            );
            for cause in causes.iter().filter(|cause| cause["confidence"] != "possible") {
                assert!(
                    scenario.planted().iter().any(|planted| is_same(planted, cause)),
                    "{}, round {round}: {cause:#}",
                    scenario.name
                );
            }
        }
    }
}
