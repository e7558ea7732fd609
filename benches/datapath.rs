//! What each program adds to a packet, against a baseline that counts in a kernel hash map.

use std::os::fd::AsFd;

use aya::Ebpf;
use aya::maps::{HashMap, PerCpuArray, PerCpuValues, ProgramArray};
use aya::programs::ProgramFd;
use roce_common::table::PSN_MASK;
use roce_enforce::datapath::{AttachRequest, Attachment, Hook, HookPoint};
use roce_model::policy::{Mode, Policy};

use crate::earlier::Earlier;
use crate::support::kernel::{Options, reference, test_run};
use crate::support::*;
use crate::{added, median};

const ROUNDS: usize = 120;
const PACKETS: u32 = 60_000;

/// How a flow's PSNs follow each other.
#[derive(Clone, Copy, PartialEq)]
enum Psns {
    InOrder,
    /// The same 256, over and over.
    Resent,
    /// 1, 0, 3, 2 and so on, so that each packet either opens a gap or fills one.
    Swapped,
}

#[derive(Clone)]
struct Case {
    name: &'static str,
    point: HookPoint,
    frame: Frame,
    /// What is put around the frame. The baselines know no tag or tunnel, and get it bare.
    wrap: fn(&Frame) -> Frame,
    is_mirror: bool,
    psns: Psns,
    flows: u32,
    rules: u32,
    cpus: usize,
}

impl Case {
    fn request(&self) -> AttachRequest {
        let is_xdp = self.point == HookPoint::Xdp;
        let mode = if self.is_mirror { Mode::Observe } else { Mode::Rewrite };
        AttachRequest {
            hook: Some(if is_xdp { Hook::Xdp } else { Hook::Tc }),
            mirror: self.is_mirror,
            consumes: self.is_mirror && is_xdp,
            ..AttachRequest::new(&[TX], Policy::parse(&self.policy(), "the case").unwrap(), mode)
        }
    }

    fn load(&self) -> (Loaded, Option<Earlier>) {
        let earlier = Earlier::load(self.request(), self.point);
        let attachment = Attachment::start(self.request()).unwrap();
        (Loaded { attachment, point: self.point }, earlier)
    }

    fn is_other(&self) -> bool {
        matches!(self.frame.body, Body::Udp { dst_port: 53, .. })
    }

    fn bare(&self) -> Self {
        let frame = if self.is_other() { data(2, 0) } else { self.frame.clone() };
        Self { frame, wrap: Frame::clone, ..self.clone() }
    }

    fn policy(&self) -> String {
        (0..self.rules).map(|rule| format!("[[rule]]\nprotocol = [\"roce\", \"tcp\"]\nsrc = \"192.0.2.{rule}\"\ndscp = 10\n")).collect()
    }
}

/// The driver, which makes a stream of one frame and hands each packet to the measured program.
struct Driver(Ebpf, &'static str);

impl Driver {
    fn new(point: HookPoint) -> Self {
        Self(reference(), if point == HookPoint::Xdp { "xdp" } else { "tc" })
    }

    fn program(&self, name: &str) -> &ProgramFd {
        self.0.program(&format!("{name}_{}", self.1)).unwrap().fd().unwrap()
    }

    /// Nanoseconds a packet, on each of the case's CPUs at once.
    fn time(&mut self, measured: &ProgramFd, case: &Case, packets: u32, first_psn: u32) -> f64 {
        let frame = (case.wrap)(&case.frame).build();
        let id_at = 34
            + (frame.len() - case.frame.build().len()) as u32
            + if case.frame.src.is_ipv6() { 20 } else { 0 }
            + if matches!(case.frame.body, Body::Tcp { .. }) { 0 } else { 12 };
        let (keep, flip) = match case.psns {
            Psns::InOrder => (PSN_MASK, 0),
            Psns::Resent => (0xff, 0),
            Psns::Swapped => (PSN_MASK, 1),
        };
        let tos = if case.frame.tos == 2 { 2 } else { 0 };
        let stream = [0, first_psn, case.flows, id_at, tos, keep, flip];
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
        let driver = self.program("driver").as_fd();
        let on_cpu = |cpu| {
            lab::pin_to_cpu(cpu);
            let options = Options { repeat: packets, ..Options::default() };
            let outcome = test_run(driver, &frame, options).unwrap();
            let consumes = case.is_mirror && case.point == HookPoint::Xdp;
            assert!([-1, 2].contains(&outcome.result) || consumes && outcome.result == 1);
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

    /// The empty program, the two baselines, ours, and the earlier one or else the empty one.
    fn contenders(&self, ours: &Loaded, earlier: Option<&Earlier>) -> [ProgramFd; 5] {
        [
            self.program("empty"),
            self.program("baseline"),
            self.program("per_cpu"),
            ours.attachment.program(ours.point).unwrap().fd().unwrap(),
            earlier.map_or(self.program("empty"), Earlier::program),
        ]
        .map(|program| program.try_clone().unwrap())
    }
}

pub fn run() {
    let _lab = Lab::new();
    let plain = Case {
        name: "RoCE, tc ingress",
        point: HookPoint::Ingress,
        frame: data(2, 0),
        wrap: Frame::clone,
        is_mirror: false,
        psns: Psns::InOrder,
        flows: 1,
        rules: 1,
        cpus: 1,
    };
    let rewritten = Case { frame: data(2, 0).tos(2), ..plain.clone() };
    let erspan = Case { wrap: |frame| mirror(2, &frame.build()), is_mirror: true, ..plain.clone() };
    let cases = [
        plain.clone(),
        Case { name: "RoCE, tc egress", point: HookPoint::Egress, ..plain.clone() },
        Case { name: "RoCE, XDP", point: HookPoint::Xdp, ..plain.clone() },
        Case { name: "IPv6", frame: Frame::write(v6(1), v6(2), 2, 0, 256), ..plain.clone() },
        Case { name: "TCP", frame: tcp(80, 0x10), ..plain.clone() },
        Case { name: "256 rules", rules: 256, ..plain.clone() },
        Case { name: "1,000 flows", flows: 1000, ..plain.clone() },
        Case { name: "60,000 flows", flows: 60_000, ..plain.clone() },
        Case { name: "every packet rewritten, tc ingress", ..rewritten.clone() },
        Case {
            name: "every packet rewritten, tc egress",
            point: HookPoint::Egress,
            ..rewritten.clone()
        },
        Case { name: "every packet rewritten, XDP", point: HookPoint::Xdp, ..rewritten },
        Case { name: "every request resent", psns: Psns::Resent, ..plain.clone() },
        Case { name: "every request reordered", psns: Psns::Swapped, ..plain.clone() },
        Case {
            name: "a VLAN tag in the frame",
            wrap: |frame| frame.clone().tagged(&[100]),
            ..plain.clone()
        },
        Case { name: "UDP that is not RoCE", frame: udp(53, vec![0; 64]).tos(0), ..plain.clone() },
        Case { name: "ERSPAN II", ..erspan.clone() },
        Case { name: "ERSPAN III", wrap: |frame| mirror(3, &frame.build()), ..erspan.clone() },
        Case { name: "GRE", wrap: |frame| mirror(0, &frame.build()), ..erspan.clone() },
        Case { name: "VXLAN", wrap: |frame| vxlan(7, frame), ..plain.clone() },
        Case { name: "Geneve", wrap: |frame| geneve(7, frame), ..plain.clone() },
        Case {
            name: "SPAN, consumed by XDP",
            point: HookPoint::Xdp,
            wrap: Frame::clone,
            ..erspan.clone()
        },
        Case { name: "ERSPAN II, consumed by XDP", point: HookPoint::Xdp, ..erspan.clone() },
        Case {
            name: "VXLAN inside ERSPAN",
            wrap: |frame| mirror(1, &vxlan(7, frame).tos(0).build()),
            ..erspan
        },
        Case {
            name: "the slow path: IP in IP",
            wrap: |frame| {
                let body = Body::Ip { protocol: 4, payload: frame.build().split_off(14) };
                Frame::new(v4(201), v4(202), body)
            },
            ..plain.clone()
        },
        Case { name: "two CPUs on one flow", cpus: 2, ..plain.clone() },
    ];
    println!(
        "| Case | Hash map adds, ns | Per-CPU map | rocemark | Ratio to the hash map | The earlier \
         programs' ratio |\n|---|---|---|---|---|---|"
    );
    for case in &cases {
        compare(case);
    }
    for rules in [1, 256] {
        new_flows(&Case { flows: 60_000, rules, ..plain.clone() });
    }
}

fn compare(case: &Case) {
    const OURS: usize = 3;
    let (ours, earlier) = case.load();
    let mut driver = Driver::new(case.point);
    let contenders = driver.contenders(&ours, earlier.as_ref());
    let bare = case.bare();
    let mut psns = [0; 5];
    let mut wholes = Vec::new();
    let times: [f64; 5] = added(ROUNDS, |at| {
        let first = psns[at];
        psns[at] += PACKETS / case.flows;
        let time =
            driver.time(&contenders[at], if at < OURS { &bare } else { case }, PACKETS, first);
        wholes.extend((at == OURS).then_some(time));
        time
    });
    let (flows, summary) = ours.read();
    assert_eq!(flows.len() as u32, if case.is_other() { 0 } else { case.flows });
    assert_eq!(summary.packets, (ROUNDS * case.cpus) as u64 * u64::from(PACKETS));
    assert_eq!(summary.rewritten > 0, case.frame.tos == 2);
    match case.psns {
        Psns::InOrder => {}
        Psns::Resent => assert_eq!(flows[0].resent(), Some(summary.packets - 256)),
        // The rest of the late ones had the bad luck of a pause of the CPU.
        Psns::Swapped => assert!(flows[0].disorder().late > summary.packets / 2 - 100),
    }
    let mut name = case.name.to_owned();
    if case.is_mirror && case.point == HookPoint::Xdp {
        name += &format!(" ({:.0} million a second)", 1e3 / median(wholes));
    }
    print_row(&name, times);
}

fn print_row(name: &str, [_, shared, per_cpu, own, earlier]: [f64; 5]) {
    let earlier = Earlier::object().map_or("-".into(), |_| format!("{:.2}", earlier / shared));
    let ratio = own / shared;
    println!("| {name} | {shared:.1} | {per_cpu:.1} | {own:.1} | {ratio:.2} | {earlier} |");
}

/// Only a flow's first packet consults the rules.
fn new_flows(case: &Case) {
    let round = |_| {
        let (ours, earlier) = case.load();
        let mut driver = Driver::new(case.point);
        let times = driver
            .contenders(&ours, earlier.as_ref())
            .map(|program| driver.time(&program, case, case.flows, 0));
        assert_eq!(
            HashMap::<_, [u64; 6], [u64; 2]>::try_from(driver.0.map("BASELINE").unwrap())
                .unwrap()
                .keys()
                .count(),
            ours.read().0.len()
        );
        times.map(|time| time - times[0])
    };
    let rounds: Vec<[f64; 5]> = (0..7).map(round).collect();
    let times = std::array::from_fn(|at| median(rounds.iter().map(|round| round[at]).collect()));
    print_row(&format!("a flow's first packet, rules: {}", case.rules), times);
}
