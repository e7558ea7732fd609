//! What each program adds to a packet, against a baseline that counts in a kernel hash map.

use std::os::fd::{AsFd, BorrowedFd};

use aya::Ebpf;
use aya::maps::{HashMap, PerCpuArray, PerCpuValues, ProgramArray};
use aya::programs::ProgramFd;
use roce_model::policy::Mode;
use rocemark::enforce::datapath::{DEFAULT_FLOWS, Point};

use crate::support::kernel::{Options, reference, test_run};
use crate::support::*;
use crate::{added, median};

const ROUNDS: usize = 120;
const PACKETS: u32 = 60_000;

#[derive(Clone)]
struct Case {
    name: &'static str,
    point: Point,
    frame: Frame,
    flows: u32,
    rules: u32,
    cpus: usize,
}

impl Case {
    fn policy(&self) -> String {
        (0..self.rules).map(|rule| format!("[[rule]]\nprotocol = [\"roce\", \"tcp\"]\nsrc = \"192.0.2.{rule}\"\ndscp = 10\n")).collect()
    }
}

/// The driver, which makes a stream of one frame and hands each packet to the measured program.
struct Driver(Ebpf, &'static str);

impl Driver {
    fn new(point: Point) -> Self {
        Self(reference(), if point == Point::Xdp { "xdp" } else { "tc" })
    }

    fn program(&self, name: &str) -> &ProgramFd {
        self.0.program(&format!("{name}_{}", self.1)).unwrap().fd().unwrap()
    }

    /// Nanoseconds a packet, on each of the case's CPUs at once.
    fn time(&mut self, measured: &ProgramFd, case: &Case, packets: u32, first_psn: u32) -> f64 {
        let id_at = 34
            + 4 * case.frame.tags.len() as u32
            + if case.frame.src.is_ipv6() { 20 } else { 0 }
            + if matches!(case.frame.body, Body::Tcp { .. }) { 0 } else { 12 };
        let stream = [0, first_psn, case.flows, id_at, if case.frame.tos == 2 { 2 } else { 0 }];
        let streams = PerCpuValues::try_from(vec![stream; aya::util::nr_cpus().unwrap()]).unwrap();
        PerCpuArray::try_from(self.0.map_mut("STREAM").unwrap())
            .unwrap()
            .set(0, streams, 0)
            .unwrap();
        ProgramArray::try_from(
            self.0.map_mut(&format!("MEASURED_{}", self.1.to_uppercase())).unwrap(),
        )
        .unwrap()
        .set(0, measured, 0)
        .unwrap();
        let (driver, frame): (BorrowedFd<'_>, _) =
            (self.program("driver").as_fd(), case.frame.build());
        let on_cpu = |cpu| {
            lab::pin_to_cpu(cpu);
            let options = Options { repeat: packets, ..Options::default() };
            let outcome = test_run(driver, &frame, options).unwrap();
            assert!([-1, 2].contains(&outcome.result));
            // The kernel's own clock, as starting an XDP run waits milliseconds for a grace period.
            outcome.time.as_nanos() as f64
        };
        let times: Vec<f64> = std::thread::scope(|scope| {
            (0..case.cpus)
                .map(|cpu| scope.spawn(move || on_cpu(cpu)))
                .collect::<Vec<_>>()
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        });
        times.iter().sum::<f64>() / times.len() as f64
    }

    /// The empty program, the baseline, and ours.
    fn contenders(&self, ours: &Loaded) -> [ProgramFd; 3] {
        [
            self.program("empty"),
            self.program("baseline"),
            ours.attachment.program(ours.point).unwrap().fd().unwrap(),
        ]
        .map(|program| program.try_clone().unwrap())
    }
}

pub fn run() {
    let _lab = Lab::new();
    let plain = Case {
        name: "RoCE, tc ingress",
        point: Point::Ingress,
        frame: data(2, 0),
        flows: 1,
        rules: 1,
        cpus: 1,
    };
    let cases = [
        plain.clone(),
        Case { name: "RoCE, tc egress", point: Point::Egress, ..plain.clone() },
        Case { name: "RoCE, XDP", point: Point::Xdp, ..plain.clone() },
        Case { name: "IPv6", frame: Frame::write(v6(1), v6(2), 2, 0, 256), ..plain.clone() },
        Case { name: "TCP", frame: tcp(80, 0x10), ..plain.clone() },
        Case { name: "256 rules", rules: 256, ..plain.clone() },
        Case { name: "1,000 flows", flows: 1000, ..plain.clone() },
        Case { name: "60,000 flows", flows: 60_000, ..plain.clone() },
        Case { name: "every packet rewritten", frame: data(2, 0).tos(2), ..plain.clone() },
        Case {
            name: "the slow path: a tag in the frame",
            frame: data(2, 0).tagged(&[100]),
            ..plain.clone()
        },
        Case { name: "two CPUs on one flow", cpus: 2, ..plain.clone() },
    ];
    println!("| Case | Baseline adds, ns | rocemark adds, ns | Ratio |\n|---|---|---|---|");
    for case in cases {
        let (ours, mut driver) = (
            Loaded::new(case.point, &case.policy(), Mode::Rewrite, DEFAULT_FLOWS),
            Driver::new(case.point),
        );
        let (contenders, mut psn) = (driver.contenders(&ours), 0);
        // The baseline knows no tags.
        let untagged = Case { frame: case.frame.clone().tagged(&[]), ..case.clone() };
        let [baseline, own] = added(ROUNDS, |at| {
            psn += if at == 2 { PACKETS / case.flows } else { 0 };
            driver.time(&contenders[at], if at == 2 { &case } else { &untagged }, PACKETS, psn)
        });
        let (flows, summary) = ours.read();
        assert_eq!(
            (flows.len() as u32, summary.packets),
            (case.flows, (ROUNDS * case.cpus) as u64 * u64::from(PACKETS))
        );
        assert_eq!(summary.rewritten > 0, case.frame.tos == 2);
        println!("| {} | {baseline:.1} | {own:.1} | {:.2} |", case.name, own / baseline);
    }
    for rules in [1, 256] {
        new_flows(&Case { flows: 60_000, rules, ..plain.clone() });
    }
}

/// Only a flow's first packet consults the rules.
fn new_flows(case: &Case) {
    let round = |_| {
        let (ours, mut driver) = (
            Loaded::new(case.point, &case.policy(), Mode::Rewrite, DEFAULT_FLOWS),
            Driver::new(case.point),
        );
        let times =
            driver.contenders(&ours).map(|program| driver.time(&program, case, case.flows, 0));
        assert_eq!(
            HashMap::<_, [u64; 6], [u64; 2]>::try_from(driver.0.map("BASELINE").unwrap())
                .unwrap()
                .keys()
                .count(),
            ours.read().0.len()
        );
        [times[1] - times[0], times[2] - times[0]]
    };
    let rounds: Vec<[f64; 2]> = (0..7).map(round).collect();
    let [baseline, own] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at]).collect()));
    println!(
        "| a flow's first packet, rules: {} ({:.1} million new flows a second) | {baseline:.0} | \
         {own:.0} | {:.2} |",
        case.rules,
        1e3 / own,
        own / baseline
    );
}
