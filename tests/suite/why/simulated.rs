//! `why` on fabrics from an independent simulator, as they are and with their evidence spoilt.

use crate::fixtures::why_simulated::*;
use crate::support::scenarios::Inputs;
use crate::support::*;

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
            "healthy-ring-a" => assert!(words.starts_with("Calm: nothing found") && words.contains("Not visible"), "{out}"),
            _ => {}
        }
    }
}
