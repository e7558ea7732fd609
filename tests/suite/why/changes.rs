//! Falls in throughput, `--baseline` and `--job`, on the histories of a small cluster.

use std::sync::Arc;

use roce_formats::history::DEFAULT_BYTES;
use roce_model::host::{Owner, Port, QueuePair};
use roce_model::{Entity, Metric, Values};

use crate::fixtures::why_ticket::{Bundles, Fault};
use crate::support::busy_why::Said;
use crate::support::history::{MIDNIGHT, Recording, calm, job};
use crate::support::*;

const NODES: usize = 4;
const RAILS: u32 = 4;
const SECONDS: u64 = 240;
/// When things change, in seconds after midnight.
const CHANGE: u64 = 120;
const PACKETS: f64 = 8e6;

/// A port at some second.
#[derive(Clone, Copy)]
struct At {
    node: usize,
    rail: usize,
    second: u64,
}

impl At {
    fn is_later(self) -> bool {
        self.second >= CHANGE
    }

    /// A second of a job that sends in one of three, at a share of its usual `pace`.
    fn working(self, pace: f64) -> Values {
        let burst = if self.second.is_multiple_of(3) { pace } else { 0.0 };
        let mut values = calm((burst * PACKETS) as u64);
        values.set(Metric::TxPauseUs.at(3), Some(0));
        values
    }

    /// It loses 30% of its pace at the change.
    fn slowed(self) -> Values {
        self.working(if self.is_later() { 0.7 } else { 1.0 })
    }
}

/// So many of `metric` for each packet.
fn with_share(mut values: Values, metric: Metric, share: f64) -> Values {
    values
        .set(metric, values.get(Metric::RxPackets).map(|packets| (share * packets as f64) as u64));
    values
}

fn marked(values: Values, share: f64) -> Values {
    with_share(with_share(values, Metric::CeReceived, share), Metric::CnpSent, share / 4.0)
}

fn pausing(mut values: Values) -> Values {
    values.set(Metric::TxPauseUs.at(3), values.get(Metric::RxPackets).map(|packets| packets / 20));
    values
}

/// gpu0 to gpu3. The last rail of gpu3 runs at 200G. `job_of` gives each node's job at a second.
fn histories(job_of: impl Fn(usize, u64) -> u32, counts: impl Fn(At) -> Values) -> Dir {
    let dir = Dir::new();
    for node in 0..NODES {
        let mut recording =
            Recording::new(&dir.path(&format!("gpu{node}.db")), DEFAULT_BYTES, RAILS);
        let with_rate = |(rail, port): (usize, &Arc<Port>)| {
            let rate = Some(format!("{} Gb/sec", if (node, rail) == (3, 3) { 200 } else { 400 }));
            Arc::new(Port { rate, state: Some("ACTIVE".into()), ..Port::clone(port) })
        };
        recording.ports = recording.ports.iter().enumerate().map(with_rate).collect();
        for second in 0..SECONDS {
            let id = job_of(node, second);
            if second == 0 || id != job_of(node, second - 1) {
                let owner = Arc::new(Owner {
                    pid: Some(id),
                    job: Some(id.to_string()),
                    ..Owner::default()
                });
                let on_rail = |(rail, qp)| QueuePair {
                    device: format!("mlx5_{rail}").into(),
                    owner: owner.clone(),
                    ..qp
                };
                recording.queue_pairs =
                    Some(job(id, 8 * id, 3, 106).into_iter().enumerate().map(on_rail).collect());
            }
            // No job uses the last rail.
            let entry = recording
                .second(|rail| if rail == 3 { calm(0) } else { counts(At { node, rail, second }) });
            for counted in &mut entry.counts {
                counted.entity = Entity::Port {
                    node: Some(format!("gpu{node}")),
                    port: counted.entity.to_string(),
                };
            }
        }
        recording.close();
    }
    dir
}

fn one_job(_: usize, _: u64) -> u32 {
    4711
}

fn time(seconds: u64) -> u64 {
    MIDNIGHT as u64 + seconds
}

#[track_caller]
fn assert_near(value: &Value, wanted: f64, margin: f64) {
    assert!(
        value.as_f64().is_some_and(|it| (it - wanted).abs() <= margin),
        "{value}, and not {wanted}"
    );
}

#[test]
fn marks_that_rise_as_a_job_slows_are_the_cause_and_an_idle_slow_rail_is_not() {
    let dir = histories(one_job, |at| match (at.node, at.rail) {
        (2, 1) if at.is_later() => marked(at.slowed(), 0.04),
        (1, 1) if at.is_later() => with_share(at.slowed(), Metric::CnpHandled, 0.01),
        // This one has always been marked.
        (0, 0) => marked(at.slowed(), 0.12),
        _ => at.slowed(),
    });
    let said = Said::of(&dir.path(""));
    let [cause] = &said.causes[..] else { panic!("{:#?}", said.causes) };
    assert_has(
        cause,
        json!({"id": "congestion", "node": "gpu2", "port": "mlx5_1/1", "confidence": "likely"}),
    );
    assert_has(cause, json!({"senders": [{"node": "gpu1"}], "culprits": []}));
    assert_has(&cause["impact"], json!({"basis": "throughput", "jobs": ["4711"]}));
    assert_near(&cause["impact"]["share"], 0.3, 0.03);
    assert_near(&cause["start"], time(CHANGE) as f64, 10.0);
    let change = said.records.one(json!({"type": "change_point", "metric": "marks_per_packet"}));
    assert_has(
        change,
        json!({"before": 0.0, "after": 0.04, "subjects": [{"node": "gpu2", "port": "mlx5_1/1"}]}),
    );
    said.records.one(json!({"type": "change_point", "metric": "tx_bits_per_second"}));
    said.records.assert_finding("slow-link", "warn", &["gpu3", "200 Gb/s", "no traffic"]);
    let words = rocemark(&format!("why {}", dir.path(""))).ok().out;
    assert!(words.starts_with("Fault: job 4711's throughput fell 31% at "), "{words}");

    // The agent of that node says so too, and no other does.
    let asked = |node| {
        Records::of(&format!(
            "nic --history {} --since {} --until {}",
            dir.path(node),
            time(0),
            time(SECONDS)
        ))
    };
    asked("gpu2.db").assert_finding("congestion", "warn", &["mlx5_1", "throughput fell"]);
    assert_eq!(asked("gpu0.db").faults(), [""; 0]);

    let bystander = Said::of(&dir.path("gpu0.db"));
    assert!(
        bystander.verdict == "undecided" && bystander.causes.is_empty() && !bystander.has_failed
    );
    let fall = bystander.records.one(json!({"type": "change_point"}));
    assert_near(&fall["time"], time(CHANGE) as f64, 10.0);
    assert_near(
        &json!(fall["after"].as_f64().unwrap() / fall["before"].as_f64().unwrap()),
        0.7,
        0.03,
    );
}

#[test]
fn a_job_that_ends_pauses_or_gives_way_to_a_lighter_one_has_not_fallen() {
    let next_job = |_, second| if second < CHANGE { 4711 } else { 4712 };
    let stops = |seconds: u64| {
        move |at: At| {
            at.working(if (CHANGE..CHANGE + seconds).contains(&at.second) { 0.0 } else { 1.0 })
        }
    };
    let writes_a_checkpoint = |at: At| {
        let mut values = at.slowed();
        if at.is_later() {
            values = with_share(values, Metric::CnpHandled, 0.01);
            [Metric::RxBytes, Metric::RxPackets].into_iter().for_each(|it| values.set(it, Some(0)));
        }
        values
    };
    for dir in [
        histories(next_job, At::slowed),
        histories(one_job, stops(SECONDS)),
        histories(one_job, stops(15)),
        histories(one_job, writes_a_checkpoint),
    ] {
        let said = Said::of(&dir.path("gpu0.db"));
        assert!(
            ["calm", "busy"].contains(&&*said.verdict) && !said.has_failed,
            "{:?}",
            said.records
        );
    }
}

#[test]
fn other_work_with_more_marks_is_no_fault() {
    let after_a_pause = |at: At| match at.second {
        100..CHANGE => at.working(0.0),
        CHANGE.. if at.rail == 0 && at.node == 0 => marked(at.slowed(), 0.05),
        _ => at.slowed(),
    };
    let marked_everywhere = |at: At| marked(at.slowed(), if at.is_later() { 0.05 } else { 0.0 });
    // Another job starts to share a link, and a minute later this one evaluates.
    let marked_before = |at: At| {
        let values = at.working(if (180..SECONDS).contains(&at.second) { 0.7 } else { 1.0 });
        marked(values, if at.is_later() && at.rail == 0 && at.node == 0 { 0.05 } else { 0.0 })
    };
    let for_a_while = |at: At| at.working(if (90..150).contains(&at.second) { 0.6 } else { 1.0 });
    for (dir, verdict) in [
        (histories(one_job, after_a_pause), "busy"),
        (histories(one_job, marked_everywhere), "undecided"),
        (histories(one_job, marked_before), "undecided"),
        (histories(one_job, for_a_while), "calm"),
    ] {
        let said = Said::of(&dir.path(""));
        assert!(said.causes.is_empty() && said.verdict == verdict, "{verdict}: {:?}", said.records);
    }
    let dir = histories(one_job, marked_before);
    let asked = format!(
        "nic --history {} --since {} --until {}",
        dir.path("gpu0.db"),
        time(0),
        time(SECONDS)
    );
    assert_eq!(Records::of(&asked).faults(), [""; 0]);
    let dir = histories(one_job, for_a_while);
    let words = rocemark(&format!("why {}", dir.path("gpu0.db"))).ok().out;
    assert!(words.contains("Besides, job 4711's throughput fell 4"), "{words}");
}

#[test]
fn the_time_of_an_earlier_fault_is_no_measure_of_a_later_one() {
    let dir = histories(one_job, |at| match (at.second, at.node, at.rail) {
        (80..160, 1, 0) => pausing(at.working(0.5)),
        (80..160, ..) => at.working(0.5),
        (160.., 2, 1) => pausing(at.working(0.7)),
        (160.., ..) => at.working(0.7),
        _ => at.working(1.0),
    });
    let causes = Said::of(&dir.path("")).causes;
    assert_near(&causes[0]["impact"]["share"], 0.5, 0.04);
    assert_near(&causes[1]["impact"]["share"], 0.3, 0.1);
}

#[test]
fn faults_that_overlap_each_cost_what_was_lost_as_they_began() {
    // The pace after the first change and after the second, and whether the first has a cause in view.
    for (first, second, is_seen) in
        [(0.7, 0.7, true), (0.7, 0.7, false), (0.8, 0.4, true), (1.0, 0.5, true)]
    {
        let dir = histories(one_job, |at| {
            let pace = [1.0, first, second][at.second as usize / 81];
            match (at.second, at.node, at.rail) {
                (81.., 1, 0) if is_seen => pausing(at.working(pace)),
                (162.., 2, 1) => pausing(at.working(pace)),
                _ => at.working(pace),
            }
        });
        let causes = Said::of(&dir.path("")).causes;
        assert_eq!(causes.len(), 1 + usize::from(is_seen), "{causes:?}");
        for cause in causes {
            let is_first = cause["message"].as_str().unwrap().contains("gpu1");
            match if is_first { 1.0 - first } else { 1.0 - second / first } {
                0.0 => assert_has(&cause, json!({"impact": null})),
                share => assert_near(&cause["impact"]["share"], share, 0.06),
            }
        }
    }
}

#[test]
fn a_lossy_link_that_began_after_a_fall_is_not_charged_for_it() {
    let dir = Bundles::with(&[Fault::Marks, Fault::Damage]).write();
    let causes = Said::of(&dir.path("")).causes;
    assert_has(&causes[0], json!({"id": "congestion"}));
    assert_near(&causes[0]["impact"]["share"], 0.3, 0.01);
    assert_has(&causes[1], json!({"id": "lossy-link", "impact": null}));
}

#[test]
fn another_jobs_start_or_end_is_not_the_cost_of_a_fault() {
    for (fault, other_job) in [
        (60..SECONDS, 0..CHANGE),
        (130..SECONDS, 0..CHANGE),
        (127..SECONDS, 0..CHANGE),
        (40..100, 150..SECONDS),
        (110..135, 125..SECONDS),
    ] {
        let dir = histories(one_job, |at| match (at.node, at.rail) {
            (0, 0) if fault.contains(&at.second) => pausing(at.working(1.0)),
            (2.., _) if !other_job.contains(&at.second) => at.working(0.0),
            _ => at.working(1.0),
        });
        assert_has(
            &Said::of(&dir.path("")).causes[0],
            json!({"id": "slow-receiver", "impact": null}),
        );
    }
}

#[test]
fn a_baseline_judges_a_change_rail_by_rail() {
    let dir = histories(one_job, |at| match at.rail {
        1 if at.is_later() => marked(at.slowed(), 0.08),
        _ => marked(at.slowed(), 0.02),
    });
    let later = format!("{} --since {}", dir.path(""), time(CHANGE + 30));
    assert_eq!(Said::of(&later).verdict, "busy");

    let compared = format!("{later} --baseline {}..{}", time(0), time(CHANGE - 10));
    let said = Said::of(&compared);
    assert_has(&said.causes[0], json!({"id": "congestion"}));
    assert_eq!(said.causes[0]["impact"]["basis"], "baseline");
    assert_near(&said.causes[0]["impact"]["share"], 0.3, 0.04);
    let rails = said.records.all(json!({"type": "rail", "ports": NODES}));
    let marks = |time: &str| {
        rails
            .iter()
            .map(|rail| rail[time]["marks_per_packet"].as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!((marks("before"), marks("after")), (vec![0.02; 3], vec![0.02, 0.08, 0.02]));
    let page = dir.path("page.html");
    let words = rocemark(&format!("why {compared} --html {page}")).ok().out;
    assert!(
        words.lines().any(|line| line.starts_with("mlx5_1/1") && line.contains("2.0% > 8.0%")),
        "{words}"
    );
    assert!(std::fs::read_to_string(page).unwrap().contains("2.0% &gt; 8.0%"));

    // Without --since, it is all that follows the baseline.
    let same = Said::of(&format!(
        "{} --until {} --baseline {}..{}",
        dir.path("gpu0.db"),
        time(CHANGE),
        time(0),
        time(50)
    ));
    assert!(same.verdict == "busy" && !same.has_failed, "{:?}", same.records);
    let why =
        |baseline: String| rocemark(&format!("why {} --baseline {baseline}", dir.path("gpu0.db")));
    why(format!("{}..{}", time(9000), time(9600))).refused(&["no host's counters", "--baseline"]);
    why(format!("{}..{}", time(60), time(0))).refused(&["an earlier time, then a later one"]);
    why(format!("{}..{}", time(0), time(SECONDS + 60))).refused(&["after the baseline", "--until"]);
    why("1h".into()).refused(&["two times"]);
}

#[test]
fn the_cnps_that_a_slow_host_sets_off_are_no_second_cause() {
    let dir = histories(one_job, |at| match (at.node, at.rail) {
        (2, 0) if at.is_later() => pausing(at.slowed()),
        (1, 0) if at.is_later() => with_share(at.slowed(), Metric::CnpHandled, 0.03),
        _ => at.slowed(),
    });
    let compared =
        format!("--since {} --baseline {}..{}", time(CHANGE + 20), time(0), time(CHANGE));
    for options in ["", &compared] {
        let causes = Said::of(&format!("{} {options}", dir.path(""))).causes;
        assert!(causes.len() == 1 && causes[0]["id"] == "slow-receiver", "{options}: {causes:#?}");
    }
}

#[test]
fn a_baseline_in_which_other_ports_worked_decides_nothing() {
    let dir = histories(one_job, |at| at.working(f64::from(at.is_later() == (at.node < 2))));
    let said = Said::of(&format!(
        "{} --since {} --baseline {}..{}",
        dir.path(""),
        time(CHANGE + 10),
        time(0),
        time(CHANGE - 10)
    ));
    let coverage = said.records.one(json!({"type": "coverage", "verdict": "undecided"}));
    assert!(coverage["not_visible"].to_string().contains("at the baseline's time"), "{coverage}");
}

#[test]
fn a_job_is_asked_about_alone() {
    // Job 1 has two nodes throughout. Jobs 2 and 3 follow each other on the other two.
    let job_of = |node, second| if node < 2 { 1 } else { 2 + u32::from(second >= CHANGE) };
    let dir = histories(job_of, |at| match (at.node, at.rail) {
        (2, 0) if at.second >= CHANGE + 10 => pausing(at.working(1.0)),
        _ => at.working(1.0),
    });
    let of = |job| Said::of(&format!("{} --job {job}", dir.path("")));
    assert_has(&of(3).causes[0], json!({"id": "slow-receiver", "node": "gpu2"}));
    for job in [1, 2] {
        let said = of(job);
        assert!(said.verdict == "calm" && !said.has_failed, "job {job}: {:?}", said.records);
    }
    assert_near(&of(2).records.one(json!({"type": "coverage"}))["end"], time(CHANGE) as f64, 6.0);
    rocemark(&format!("why {} --job 9", dir.path(""))).refused(&["job 9", "1, 2, 3"]);
    let table = project("tests/data/fabrics/incast-a");
    rocemark(&format!("why {} --job 9", table.display())).refused(&["histories or bundles"]);
}

#[test]
fn a_trace_gives_the_cost_by_its_steps() {
    let dir = histories(one_job, |at| match (at.node, at.rail) {
        (2, 0) if at.is_later() => pausing(at.slowed()),
        _ => at.slowed(),
    });
    let starts = (0..CHANGE).step_by(3).chain((CHANGE..SECONDS).step_by(4));
    let entry = |(number, second): (usize, u64)| {
        json!({
            "collective_seq_id": number, "process_group": ["0", "default"], "profiling_name": "nccl:all_reduce",
            "state": "completed", "time_created_ns": time(second) * 1_000_000_000,
            "time_discovered_started_ns": time(second) * 1_000_000_000, "duration_ms": 900.0,
        })
    };
    let entries: Vec<Value> = starts.enumerate().map(entry).collect();
    dir.write("trace_0.json", json!({"version": "2.4", "entries": entries}).to_string());
    let cause = &Said::of(&dir.path("")).causes[0];
    assert_has(&cause["impact"], json!({"basis": "steps", "jobs": ["4711"]}));
    assert_near(&cause["impact"]["share"], 0.25, 0.01);
}
