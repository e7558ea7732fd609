//! Causes that one port's counters show beside those of its like: drops, wear and speed.

use crate::support::busy_why::Said;
use crate::support::hosts::snapshot;
use crate::support::*;

const START: u64 = 1_790_000_000;
const BYTES: u64 = 12_000_000_000;

/// Two minutes of hosts with `rails` each, on leaves of their own rails. All work alike, and `rate`
/// may give a port's column another count for each second, or another speed.
fn table(hosts: &[&str], rails: usize, rate: impl Fn(&str, &str, &str, u64) -> Option<u64>) -> Dir {
    const COLUMNS: [&str; 9] = [
        "rx_bytes",
        "tx_bytes",
        "tx_pause_us",
        "rx_discards",
        "tx_discards",
        "crc_errors",
        "fec_corrected_bits",
        "link_downs",
        "ecn_marked",
    ];
    let mut links = "node,port,peer,peer_port,address\n".to_owned();
    let mut counters = format!("time,node,port,speed_gbps,{}\n", COLUMNS.join(","));
    for ((number, host), rail) in
        hosts.iter().enumerate().flat_map(|host| (0..rails).map(move |rail| (host, rail)))
    {
        let ends = [
            (host.to_string(), format!("mlx5_{rail}")),
            (format!("leaf{rail}"), format!("e{number}")),
        ];
        links += &format!(
            "{},{},{},{},10.0.{number}.{rail}\n",
            ends[0].0, ends[0].1, ends[1].0, ends[1].1
        );
        for (node, port) in &ends {
            let mut totals = [0; COLUMNS.len()];
            for second in (0..=120).step_by(10) {
                let speed = rate(host, &ends[0].1, "speed", second).unwrap_or(400);
                counters += &format!("{},{node},{port},{speed}", START + second);
                for (total, column) in totals.iter_mut().zip(COLUMNS) {
                    let is_traffic = column.ends_with("bytes");
                    let own = match column {
                        "rx_bytes" if node != host => rate(host, &ends[0].1, "tx_bytes", second),
                        "tx_bytes" if node != host => rate(host, &ends[0].1, "rx_bytes", second),
                        _ => rate(node, port, column, second),
                    };
                    // A sound link of 400G corrects about one bit in a hundred million.
                    *total += 10
                        * own.unwrap_or(if is_traffic {
                            BYTES
                        } else {
                            4000 * u64::from(column == "fec_corrected_bits")
                        });
                    counters += &if column == "ecn_marked" && node == host {
                        ",".into()
                    } else {
                        format!(",{total}")
                    };
                }
                counters.push('\n');
            }
        }
    }
    let dir = Dir::new();
    dir.write("links.csv", links);
    dir.write("counters.csv", counters);
    dir
}

const HOSTS: [&str; 6] = ["gpu0", "gpu1", "gpu2", "gpu3", "gpu4", "gpu5"];

fn ask(rate: impl Fn(&str, &str, &str, u64) -> Option<u64>) -> Said {
    Said::of(&table(&HOSTS, 4, rate).path(""))
}

#[track_caller]
fn only_cause(said: &Said) -> &Value {
    let [cause] = &said.causes[..] else { panic!("{:#?}", said.causes) };
    cause
}

#[test]
fn drops_of_the_lossless_class_are_a_cause_at_their_port_unless_they_are_stray() {
    for (column, confidence) in [("rx_discards", "sure"), ("tx_discards", "likely")] {
        let dropping = |each_second| {
            ask(|node, port, it, _| {
                ((node, port, it) == ("leaf1", "e2", column)).then_some(each_second)
            })
        };
        let wanted =
            json!({"id": "lossy-link", "node": "leaf1", "port": "e2", "confidence": confidence});
        assert_has(only_cause(&dropping(60_000)), wanted);
        let stray = dropping(1);
        assert!(stray.verdict == "calm" && !stray.has_failed, "{:?}", stray.records);
    }
}

#[test]
fn a_worn_link_is_named_after_what_slows_a_job() {
    let correcting = |bits: fn(u64) -> u64| {
        ask(move |node, port, column, second| {
            ((node, port, column) == ("gpu2", "mlx5_1", "fec_corrected_bits")).then(|| bits(second))
        })
    };
    let wanted = json!({"id": "link-wear", "node": "gpu2", "port": "mlx5_1", "impact": null});
    let worn = correcting(|_| 20_000_000);
    assert_has(only_cause(&worn), wanted.clone());
    assert!(
        only_cause(&worn)["confidence"] == "likely"
            && only_cause(&worn)["evidence"].to_string().contains("5.0e-5")
    );
    let wearing = correcting(|second| if second > 80 { 1_000_000 } else { 4000 });
    assert_has(only_cause(&wearing), wanted);
    // A long link is worse than a short one all its life.
    assert_eq!(correcting(|_| 1_000_000).verdict, "calm");

    let with_another_fault = ask(|node, port, column, _| match (node, port, column) {
        ("gpu2", "mlx5_1", "fec_corrected_bits") => Some(20_000_000),
        ("gpu4", "mlx5_0", "tx_pause_us") => Some(300_000),
        _ => None,
    });
    let ids: Vec<&Value> = with_another_fault.causes.iter().map(|cause| &cause["id"]).collect();
    assert_eq!(ids, ["slow-receiver", "link-wear"]);
}

#[test]
fn a_node_whose_rails_are_all_slow_is_one_cause() {
    let said =
        ask(|node, _, column, _| ((node, column) == ("gpu3", "tx_pause_us")).then_some(200_000));
    assert_has(only_cause(&said), json!({"id": "slow-receiver", "node": "gpu3", "port": null}));
    assert_eq!(only_cause(&said)["candidates"].as_array().unwrap().len(), 4);
}

#[test]
fn a_fault_of_a_link_that_no_job_uses_is_a_finding() {
    for (fault, count, finding) in [
        ("crc_errors", 500, "link-errors"),
        ("link_downs", 1, "link-flap"),
        ("speed", 0, "link-down"),
    ] {
        let said = ask(|node, _, column, _| match (node, column) {
            ("gpu5", "rx_bytes" | "tx_bytes") => Some(0),
            ("gpu5", _) if column == fault => Some(count),
            _ => None,
        });
        assert!(said.causes.is_empty() && said.verdict == "calm", "{fault}: {:#?}", said.causes);
        assert!(said.records.faults().contains(&finding), "{fault}: {:?}", said.records);
    }
}

#[test]
fn a_slower_link_is_a_cause_if_it_does_the_others_work_or_was_faster() {
    let with_last = |name: &str, sent: u64, from: u64| {
        let hosts = [&HOSTS[..5], &[name]].concat();
        let dir = table(&hosts, 1, |node, _, column, second| match column {
            "speed" if node == name && second >= from => Some(100),
            "tx_bytes" if node == name => Some(sent),
            _ => None,
        });
        Said::of(&dir.path("")).causes
    };
    for name in ["gpu5", "store0"] {
        assert_has(&with_last(name, BYTES, 0)[0], json!({"id": "slow-link", "confidence": "sure"}));
        // Storage only receives, under whatever name.
        assert_eq!(with_last(name, 1_000_000, 0), [Value::Null; 0]);
        let cause = &with_last(name, 1_000_000, 70)[0];
        assert_has(cause, json!({"id": "slow-link", "start": (START + 60) as f64}));
    }
}

#[test]
fn two_slow_links_on_one_leaf_are_held_against_the_other_rails() {
    let is_slow = |node: &str, port: &str| port == "mlx5_2" && ["gpu0", "gpu1"].contains(&node);
    let said =
        ask(|node, port, column, _| (column == "speed" && is_slow(node, port)).then_some(200));
    assert!(
        said.causes.len() == 2 && said.causes.iter().all(|it| it["id"] == "slow-link"),
        "{:#?}",
        said.causes
    );
}

#[test]
fn a_link_that_flaps_is_counted_in_all_and_costs_what_it_does_while_down() {
    // It is down for half of three readings, in which the job moves a fifth less.
    let said =
        ask(|node, port, column, second| match ((node, port) == ("gpu1", "mlx5_1"), column) {
            _ if ![40, 70, 100].contains(&second) => None,
            (true, "link_downs") => Some(1),
            (true, "rx_bytes" | "tx_bytes") => Some(BYTES / 2),
            (false, "rx_bytes" | "tx_bytes") => Some(BYTES * 4 / 5),
            _ => None,
        });
    let cause = only_cause(&said);
    assert!(cause["message"].as_str().unwrap().ends_with("went down 30 times."), "{cause}");
    assert_eq!(cause["impact"]["share"], 0.4, "{cause}");
}

#[test]
fn slower_nodes_are_a_cause_only_in_a_job_with_faster_ones() {
    let older = |lighter: [&str; 2]| {
        let hosts: Vec<String> = (0..10).map(|number| format!("gpu{number}")).collect();
        let dir = table(&Vec::from_iter(hosts.iter().map(|it| &**it)), 1, |node, _, column, _| {
            match column {
                "speed" if ["gpu0", "gpu1"].contains(&node) => Some(200),
                "rx_bytes" | "tx_bytes" if lighter.contains(&node) => Some(BYTES * 2 / 3),
                _ => None,
            }
        });
        Said::of(&dir.path("")).causes
    };
    assert_eq!(older(["gpu0", "gpu1"]), [Value::Null; 0]);
    assert!(older(["gpu0", "gpu5"]).iter().map(|it| &it["confidence"]).eq(["sure"; 2].iter()));
}

#[test]
fn a_link_that_goes_down_is_one_cause_or_none() {
    let came_back_slower = ask(|node, port, column, second| match column {
        _ if (node, port) != ("gpu1", "mlx5_1") => None,
        "link_downs" if second == 70 => Some(1),
        "speed" if second >= 70 => Some(200),
        _ => None,
    });
    assert_has(
        only_cause(&came_back_slower),
        json!({"id": "slow-link", "symptoms": ["link-flap"]}),
    );

    let down = |is_down: fn(&str, &str) -> bool, idle_from: u64| {
        ask(move |node, port, column, second| match column {
            "speed" if second >= 80 && is_down(node, port) => Some(0),
            "rx_bytes" | "tx_bytes" if second >= idle_from => Some(0),
            _ => None,
        })
    };
    let dead_leaf = down(|_, port| port == "mlx5_2", 80);
    assert_has(only_cause(&dead_leaf), json!({"id": "link-down", "node": "leaf2", "port": null}));
    assert_has(&only_cause(&dead_leaf)["impact"], json!({"share": 1.0, "slowdown": null}));
    assert_has(
        only_cause(&down(|node, _| node == "gpu3", 80)),
        json!({"id": "link-down", "node": "gpu3"}),
    );
    let between_jobs = down(|node, _| node == "gpu3", 40);
    assert!(between_jobs.causes.is_empty(), "{:#?}", between_jobs.causes);
}

#[test]
fn a_queue_that_marks_more_and_slows_nobody_is_busy() {
    let said = ask(|node, port, column, second| {
        ((node, port, column) == ("leaf1", "e2", "ecn_marked") && second > 60).then_some(2_000_000)
    });
    assert!(said.verdict == "busy" && !said.has_failed, "{:?}", said.records);
}

#[test]
fn a_port_that_has_an_address_and_is_down_is_not_only_possible() {
    let dir = Dir::new();
    let mut node = snapshot("gpu0", 1);
    node["ports"][0]["state"] = json!("DOWN");
    dir.write("gpu0.json", node.to_string());
    assert_has(
        only_cause(&Said::of(&dir.path(""))),
        json!({"id": "link-down", "confidence": "likely"}),
    );
}

#[test]
fn the_gap_between_two_exports_is_no_part_of_either() {
    let dir = Dir::new();
    let row = |second: u64| format!("{},gpu0,mlx5_0,{},0\n", START + second, BYTES * second);
    let rows: String = [0, 10, 20, 604_800, 604_810].map(row).concat();
    dir.write("counters.csv", format!("time,node,port,rx_bytes,ce_received\n{rows}"));
    let said = Said::of(&format!("{} --until {}", dir.path(""), START + 60));
    said.records.one(json!({"type": "coverage", "end": (START + 20) as f64}));
}

#[test]
fn with_nothing_to_compare_or_to_judge_it_says_so() {
    let dir = Dir::new();
    let rows = |more: &str| {
        format!(
            "{START},gpu0,mlx5_0,400,0{more}\n{},gpu0,mlx5_0,400,{}{more}\n",
            START + 10,
            10 * BYTES
        )
    };
    let only_bytes =
        dir.write("bytes.csv", format!("time,node,port,speed_gbps,rx_bytes\n{}", rows("")));
    assert_eq!(Said::of(&only_bytes).verdict, "undecided");
    assert_eq!(rocemark(&format!("why {only_bytes} --fail-on unknown")).code, Some(1));
    let alone = dir.write(
        "marks.csv",
        format!("time,node,port,speed_gbps,rx_bytes,ce_received\n{}", rows(",0")),
    );
    let words = rocemark(&format!("why {alone} --all")).ok().out;
    assert!(words.starts_with("Calm") && words.contains("only fixed limits were used"), "{words}");
}
