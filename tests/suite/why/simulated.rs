//! `why` on fabrics from an independent simulator, as they are and with their evidence spoilt.

use std::collections::BTreeMap;

use crate::support::dice::Dice;
use crate::support::scenarios::{Inputs, Simulated, causes_of, is_same};
use crate::support::*;

fn scenarios() -> Vec<Simulated> {
    Simulated::all_in(&project("tests/data/fabrics"))
}

#[test]
fn counters_alone_give_each_planted_cause_and_no_false_alarm() {
    for scenario in scenarios().iter().filter(|scenario| !scenario.has_late_rank()) {
        let causes = scenario.causes(Inputs::Counters);
        assert!(scenario.is_answered_by(&causes), "{}: {causes:#?}", scenario.name);
        assert!(
            !scenario.has_false_alarm_in(&causes[scenario.planted().len()..]),
            "{}: {causes:#?}",
            scenario.name
        );
    }
}

#[test]
fn captures_give_the_kind_of_cause_and_its_victims() {
    for scenario in scenarios().iter().filter(|scenario| scenario.files(Inputs::Captures).len() > 1)
    {
        assert!(scenario.has_its_ids_in(&scenario.causes(Inputs::Captures)), "{}", scenario.name);
        let causes = scenario.causes(Inputs::All);
        assert!(scenario.is_answered_by(&causes), "{}: {causes:#?}", scenario.name);
        let [found, named, real] = scenario.victims_in(&causes);
        assert!(
            real == 0 || [found, named] == [real; 2],
            "{}: {found} of {real}, and {named} named",
            scenario.name
        );
    }
}

#[test]
fn the_answer_fits_on_one_screen_and_tells_the_way_of_the_pauses() {
    for scenario in scenarios() {
        let files = scenario.files(Inputs::All).join(" ");
        let out = Ran::of(tool(&format!("rocemark why {files}")).env("COLUMNS", "100")).ok().out;
        assert!(out.lines().count() <= 24, "{out}");
        let words = out.split_whitespace().collect::<Vec<_>>().join(" ");
        match &*scenario.name {
            "slow-receiver-a" => assert!(words.contains("pauses leaf2 Ethernet0 62% of the time. The pauses spread through spine0 and leaf0 to h00 and h01, and slow 3 other flows"), "{out}"),
            "healthy-ring-a" => assert!(words.starts_with("Nothing found") && words.contains("Not visible"), "{out}"),
            _ => {}
        }
    }
}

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
