//! Each scenario of the demo gives its findings, live and from the saved capture.

use crate::support::*;

#[test]
fn each_demo_scenario_ends_in_its_findings_live_and_saved() {
    need!(root);
    let dir = Dir::new();
    let scenarios: [(&str, &[&str]); 5] = [
        ("incast", &["congestion", "incast", "mismarked"]),
        ("all-reduce", &[]),
        ("mismarked", &["mismarked", "one-way-marking", "tos-dscp-confusion"]),
        ("lossy", &["loss", "not-ect"]),
        ("link-failure", &["congestion", "loss"]),
    ];
    for (scenario, expected) in scenarios {
        assert_eq!(
            Records::of(&format!("demo --scenario {scenario} --save {}", dir.path("saved")))
                .faults(),
            expected
        );
        assert_eq!(Records::of(&format!("read {}", dir.path("saved"))).faults(), expected);
    }
    let shown = rocemark("demo").ok().out;
    let (before, after) = shown.split_once("3. What").unwrap();
    let dscp_of = |table: &str| {
        table
            .lines()
            .find(|line| line.starts_with("10.0.0.4#"))
            .unwrap()
            .split_whitespace()
            .nth(2)
            .unwrap()
            .to_owned()
    };
    assert!(
        shown.contains("generated") && dscp_of(before) == "0" && dscp_of(after) == "26",
        "{shown}"
    );
}
