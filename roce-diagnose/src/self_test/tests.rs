//! Each NIC as its driver's source says that it behaves, sound and then with one thing changed.

use roce_model::host::Driver;
use roce_model::policy::{Dscp, Tos};
use roce_model::self_test::*;

use super::*;

const MIB: u64 = 1 << 20;
/// With the headers of 1024 packets.
const BURST: u64 = MIB + 1024 * 62;
const JOB: u64 = 900 * MIB;

fn tos<const N: usize>(bytes: [u8; N]) -> Arrived {
    bytes.map(Tos).into()
}

fn captured<const N: usize>(bytes: [u8; N]) -> Result<Captured, Blind> {
    Ok(Captured { tos: tos(bytes), ..Captured::default() })
}

fn burst(sent: &[(usize, u64)], background: u64) -> Option<Burst> {
    let mut burst = Burst { payload: MIB, sent: [0; 8], background };
    sent.iter().for_each(|&(priority, bytes)| burst.sent[priority] = bytes);
    Some(burst)
}

fn way(run: &mut Run) -> &mut Way {
    run.way.as_mut().unwrap()
}

/// Idle, and with a cable of its own. The firmware sets ECT.
fn connectx() -> Run {
    let set = [("rx_write_requests", 1), ("out_of_sequence", 0), ("np_cnp_sent", 0)];
    Run {
        driver: Driver::named("mlx5_core"),
        dscp: Dscp::AF31,
        rewriting: Rewriting::Expected(None),
        given: Some(Tos(104)),
        forced: None,
        forces_by_address: false,
        dcqcn: None,
        pfc: Some(1 << 3),
        way: Ok(Way {
            to: "mlx5_1/1".into(),
            is_link_local: false,
            is_apart: true,
            controls: tos([0, 2]),
            marked: tos([106]),
            datagrams: tos([]),
            connection: captured([106]),
            burst: burst(&[(0, 180), (3, BURST)], 400),
        }),
        broken: None,
        psn_advance: Ok(8),
        counter_set: SetReading::Rose(set.map(|(name, rise)| (name.into(), rise)).into()),
    }
}

/// Under a job that fills the lossless priority, and is marked.
fn busy_connectx() -> Run {
    let mut run = connectx();
    way(&mut run).controls = tos([0]);
    way(&mut run).marked = tos([106, 107]);
    way(&mut run).connection = Err(Blind::NotKnownQuiet);
    way(&mut run).burst = burst(&[(0, 30_000), (3, JOB), (6, 200_000)], 50 * JOB);
    run
}

fn without_sniffer(driver: &str) -> Run {
    let mut run =
        Run { driver: Driver::named(driver), counter_set: SetReading::Unsupported, ..connectx() };
    way(&mut run).controls = tos([0]);
    way(&mut run).datagrams = tos([104]);
    way(&mut run).connection = Err(Blind::NoSniffer);
    run
}

fn outcomes(run: Run, policy: &str) -> [Outcome; 5] {
    beside(run, None, policy)
}

fn beside(run: Run, other: Option<Run>, policy: &str) -> [Outcome; 5] {
    let test = |run| PortTest { name: "nic/1".into(), nic: Nic::default(), run: Ok(run) };
    let all: Vec<_> = [run].into_iter().chain(other).map(test).collect();
    judge(&all[0], &all, &Policy::parse(policy, "the test").unwrap())
}

/// `grades` has a letter for each check: proven for RC, for UD, failed, or not testable.
#[track_caller]
fn assert_judged(mut run: Run, change: impl FnOnce(&mut Run), grades: &str, words: &str) {
    change(&mut run);
    let outcomes = outcomes(run, "");
    let letter = |outcome: &Outcome| match (outcome.finding.status, outcome.transport) {
        (Status::Pass, Some(Transport::Rc)) => 'R',
        (Status::Pass, _) => 'U',
        (Status::Unknown, _) => '?',
        _ => 'F',
    };
    let text = |Outcome { finding, .. }: &Outcome| {
        format!("{}; {}\n", finding.message, finding.cause.as_deref().unwrap_or_default())
    };
    let text: String = outcomes.iter().map(text).collect();
    assert_eq!(outcomes.iter().map(letter).collect::<String>(), grades, "{text}");
    assert!(text.contains(words), "no {words:?} in {text}");
}

#[test]
fn a_sound_connectx_proves_all_while_idle_and_fails_nothing_under_a_job() {
    assert_judged(connectx(), |_| (), "RRRRR", "rx_write_requests of its counter set rose");
    assert_judged(connectx(), |run| way(run).connection = captured([106, 107]), "RRRRR", "");
    assert_judged(busy_connectx(), |_| (), "R?R?R", "a sniffer could slow a job");
}

#[test]
fn a_counter_that_other_traffic_moves_proves_nothing() {
    let with = |sent: &'static [(usize, u64)]| |run: &mut Run| way(run).burst = burst(sent, JOB);
    assert_judged(busy_connectx(), with(&[(0, BURST), (3, JOB)]), "R???R", "0 or 3");
    assert_judged(busy_connectx(), with(&[(0, JOB), (3, BURST)]), "R???R", "kept busy");
    assert_judged(busy_connectx(), with(&[(0, JOB), (3, 5000)]), "R?F?R", "priority 0, not 3");
    assert_judged(busy_connectx(), |run| way(run).is_apart = false, "R???R", "left the NIC");
}

#[test]
fn what_stays_inside_a_nic_is_not_the_wire() {
    for alone in [Alone::OnlyPort, Alone::NoWay] {
        assert_judged(connectx(), |run| run.way = Err(alone), "R???R", "inside the NIC");
    }
    assert_judged(connectx(), |run| way(run).is_apart = false, "RRRRR", "");
    let turns_round = |sent: &'static [(usize, u64)]| {
        |run: &mut Run| (way(run).is_apart, way(run).burst) = (false, burst(sent, 400))
    };
    assert_judged(connectx(), turns_round(&[(0, 180)]), "R???R", "one physical port");
    assert_judged(
        connectx(),
        |run| way(run).burst = burst(&[(0, 180)], 0),
        "R???R",
        "left the NIC",
    );
    // A job starts meanwhile.
    assert_judged(connectx(), turns_round(&[(3, JOB)]), "R???R", "one physical port");
}

#[test]
fn a_class_that_comes_anyway_does_not_prove_the_rewrite() {
    assert_judged(connectx(), |run| run.forced = Some(Tos(106)), "R?RRR", "device-wide");
    assert_judged(connectx(), |run| way(run).controls = tos([0, 106]), "R?RRR", "by itself");
    assert_judged(connectx(), |run| way(run).controls = tos([]), "R?RRR", "to compare with");
    let overridden = |run: &mut Run| {
        run.forced = Some(Tos(162));
        (way(run).connection, way(run).burst) = (captured([162]), burst(&[(5, BURST)], 0));
    };
    assert_judged(connectx(), overridden, "RFFRR", "device-wide class 162");
}

#[test]
fn each_fault_fails_its_own_check_alone() {
    let remarked =
        |run: &mut Run| (way(run).connection, way(run).marked) = (captured([2]), tos([2]));
    assert_judged(connectx(), remarked, "RFRRR", "remarks this class");
    assert_judged(
        busy_connectx(),
        |run| way(run).marked = tos([2]),
        "RFR?R",
        "UD arrived with DSCP 0",
    );
    assert_judged(
        connectx(),
        |run| way(run).connection = captured([2, 106]),
        "RFRRR",
        "suspect the driver",
    );
    assert_judged(
        connectx(),
        |run| way(run).burst = burst(&[(0, BURST)], 0),
        "RRFRR",
        "trust DSCP",
    );
    assert_judged(connectx(), |run| run.pfc = Some(0), "RRFRR", "PFC off");
    assert_judged(connectx(), |run| run.pfc = None, "RR?RR", "cannot be read");
    let unmarked = |run: &mut Run| (run.dcqcn, way(run).connection) = (Some(0xff), captured([104]));
    assert_judged(connectx(), unmarked, "RRRFR", "DCQCN");
    let bleached =
        |run: &mut Run| (way(run).connection, way(run).marked) = (captured([104]), tos([104]));
    assert_judged(connectx(), bleached, "RRRFR", "the path clears");
    assert_judged(
        busy_connectx(),
        |run| way(run).marked = tos([104]),
        "R?RFR",
        "UD arrived as Not-ECT",
    );
    assert_judged(connectx(), |run| run.psn_advance = Ok(0), "RRRRF", "PSN stood still");
    let still =
        SetReading::Rose(vec![("rx_write_requests".into(), 0), ("out_of_buffer".into(), 3)]);
    assert_judged(connectx(), |run| run.counter_set = still, "RRRRF", "set stood still");
    assert_judged(connectx(), |run| run.broken = Some("lost".into()), "RF???", "lost");
}

#[test]
fn a_rewrite_that_is_not_made_fails_and_one_that_is_not_due_does_not() {
    let missed = |run: &mut Run| {
        (run.given, run.rewriting) = (None, Rewriting::Expected(Some(Defect::Detached)));
    };
    assert_judged(busy_connectx(), missed, "F?R?R", "no longer on ib_uverbs");
    assert_judged(connectx(), missed, "?RRRR", "cannot be read");
    assert_judged(busy_connectx(), |run| run.given = Some(Tos(0)), "F?R?R", "got DSCP 0, not 26");
    for absence in [Absence::Observes, Absence::Lockdown, Absence::Excluded] {
        let absent = |run: &mut Run| run.rewriting = Rewriting::Absent(absence);
        assert_judged(connectx(), absent, "??RRR", "asked for DSCP 26 itself arrived with it");
    }
}

#[test]
fn broadcom_is_proven_for_datagrams_and_by_a_queue_of_its_own() {
    let broadcom = || without_sniffer("bnxt_en");
    assert_judged(broadcom(), |_| (), "RUR?R", "jobs use RC, which was not seen");
    assert_judged(broadcom(), |run| way(run).marked = tos([104]), "RUR?R", "");
    assert_judged(
        broadcom(),
        |run| way(run).datagrams = tos([0]),
        "RFR?R",
        "UD arrived with DSCP 0",
    );
    // Broadcom's own driver turns a lossy class into RoCE's.
    assert_judged(broadcom(), |run| way(run).controls = tos([105]), "R?R?R", "by itself");
    let one_queue = |run: &mut Run| {
        way(run).burst = Some(Burst { payload: MIB, sent: [BURST; 8], background: 0 });
    };
    assert_judged(broadcom(), one_queue, "RU??R", "no queue of its own");
    let misread = |run: &mut Run| {
        run.rewriting = Rewriting::Absent(Absence::MisreadsTos);
        (way(run).datagrams, way(run).marked) = (tos([]), tos([168]));
    };
    assert_judged(broadcom(), misread, "?FR?R", "takes a ToS byte for a DSCP");
}

#[test]
fn what_intel_and_amd_do_not_count_or_send_is_no_failure() {
    let intel = |run: &mut Run| (way(run).burst, run.psn_advance) = (None, Ok(0));
    assert_judged(without_sniffer("ice"), intel, "RU???", "does not list the present PSNs");
    let amd = |run: &mut Run| {
        (way(run).burst, way(run).marked) = (None, tos([104]));
        run.counter_set = SetReading::Rose(vec![("resp_rx_outof_buf".into(), 0)]);
    };
    assert_judged(without_sniffer("ionic"), amd, "RU??R", "does not count its bytes by priority");
}

#[test]
fn a_fabric_on_pfc_alone_does_not_fail_for_lack_of_ect() {
    let mut run = Run { dcqcn: Some(!(1 << 3)), ..connectx() };
    way(&mut run).connection = captured([104]);
    assert_judged(run.clone(), |_| (), "RRR?R", "nothing here shows that the fabric uses ECN");
    let status = |other, policy| beside(run.clone(), other, policy)[3].finding.status;
    for policy in ["roce.ect = true", "roce.cnp_dscp = 48", "host.pfc = []"] {
        assert_eq!(status(None, policy), Status::Fail, "{policy}");
    }
    let asks_itself = Run { rewriting: Rewriting::Absent(Absence::Excluded), ..connectx() };
    let others = [connectx(), run.clone(), asks_itself].map(|other| status(Some(other), ""));
    assert_eq!(others, [Status::Fail, Status::Unknown, Status::Unknown]);
}

#[test]
fn the_class_of_a_rule_that_cannot_be_read_is_no_failure() {
    let mut run = Run { rewriting: Rewriting::Absent(Absence::Unknown), given: None, ..connectx() };
    (way(&mut run).connection, way(&mut run).burst) = (captured([74]), burst(&[(2, BURST)], 0));
    assert_judged(run.clone(), |_| (), "???RR", "a rule of what is attached");
    assert_judged(run.clone(), |run| way(run).marked = tos([74]), "?F?RR", "remarks this class");
    let left_alone = |run: &mut Run| {
        (run.rewriting, run.given) = (Rewriting::Absent(Absence::LeftByPolicy), Some(Tos(106)));
    };
    assert_judged(run, left_alone, "?FFRR", "suspect the driver");
}

#[test]
fn a_devices_classes_by_address_neither_prove_the_rewrite_nor_blame_the_driver() {
    let run = || Run { forces_by_address: true, ..connectx() };
    assert_judged(run(), |_| (), "R?RRR", "classes by address");
    assert_judged(run(), |run| way(run).connection = captured([74]), "RFRRR", "by address");
}

#[test]
fn a_wrong_priority_is_not_put_down_to_trust_where_the_class_was_another() {
    let mut run = busy_connectx();
    way(&mut run).burst = burst(&[(5, JOB)], JOB);
    assert_judged(run.clone(), |run| run.forced = Some(Tos(162)), "R?F?R", "device-wide class 162");
    let misread = |run: &mut Run| run.rewriting = Rewriting::Absent(Absence::MisreadsTos);
    assert_judged(run, misread, "??F?R", "not 3; this driver takes a ToS byte");
}

#[test]
fn the_priority_is_the_policys() {
    let status = |policy| outcomes(Run { pfc: Some(0), ..connectx() }, policy)[2].finding.status;
    assert_eq!(status("host.pfc = []"), Status::Pass);
    assert_eq!(status("host.pfc = []\nroce.priority = 5"), Status::Fail);
}
