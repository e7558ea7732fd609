//! Connects this node's ports to each other, and gathers what shows of the class on the way.
//!
//! First datagrams find a partner for each port, as a lost one moves no error counter. Then come the
//! controls, which the verbs kprobe leaves alone, and last the connections that it is to correct.

mod capture;
pub mod counters;
mod enforcement;
mod pair;
pub mod privacy;
mod search;

use std::ffi::CStr;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use roce_audit::host::Rails;
use roce_enforce::datapath::rdma::obeys_address_handles;
use roce_linux::nldev::Rdma;
use roce_linux::verbs::abi;
use roce_linux::{Root, linux};
use roce_model::host::{Driver, Linux, Netdev, Port, Snapshot};
use roce_model::policy::{Dscp, Policy, Tos, Trust};
use roce_model::self_test::{
    Arrived, Blind, Nic, NotRun, PortTest, Rewriting, Run, SetReading, Way,
};

use self::counters::{Background, PriorityBytes, QpCounters};
pub use self::enforcement::{Enforcement, Origin};
use self::pair::{Class, Pair};
use self::search::{Candidate, Found};
use super::Rail;

/// Each takes a thread, and is tested in its turn.
const MAX_PORTS: usize = 32;
/// The verbs kprobe leaves alone the datagrams of a process with the first name, and only that.
const EXEMPT_NAME: &CStr = c"rocemark";
const PLAIN_NAME: &CStr = c"rocemark-self";
/// Soft-RoCE has gone by the kernel's address handle since then.
const RXE_OBEYS_HANDLES: Linux = Linux(5, 16);

pub struct SelfTest<'a> {
    root: &'a Root,
    host: &'a Snapshot,
    candidates: Vec<Candidate>,
    /// The names of the ports that are left out as no rails.
    pub not_rails: Vec<String>,
}

/// A port whose connection is still to be made.
struct Planned {
    from: Rail,
    found: Found,
    dscp: Dscp,
    rewriting: Rewriting,
}

/// A connection that has been made, and whose burst the port's counters may not show yet.
struct Measured {
    run: Run,
    before_burst: Option<PriorityBytes>,
}

impl<'a> SelfTest<'a> {
    /// Of the ports with the addresses `from`, or else of the rails.
    pub fn new(
        root: &'a Root,
        host: &'a Snapshot,
        from: &[IpAddr],
        policy: &Policy,
    ) -> Result<Self> {
        let mut candidates = Candidate::all(root, host, from)?;
        let others = if from.is_empty() { of_other_networks(host, policy) } else { Vec::new() };
        let is_other = |port: &Port| {
            others.iter().any(|it| it.name() == port.name() || port.pf.as_ref() == Some(&it.device))
        };
        candidates.retain(|candidate| !is_other(&candidate.port));
        ensure!(
            !candidates.is_empty(),
            "this node has no RoCE port that the policy does not exclude: see `rocemark check host`"
        );
        let up = candidates.iter().filter(|it| it.port.is_active() != Some(false)).count();
        ensure!(up <= MAX_PORTS, "{up} ports are up: choose at most {MAX_PORTS} with --from");
        abi::verbs()?;
        let not_rails = others.iter().map(|port| privacy::port_name(host, port)).collect();
        Ok(Self { root, host, candidates, not_rails })
    }

    /// The main thread must call it, as the process's name is that thread's.
    pub fn run(&self, enforcement: &Enforcement, policy: &Policy) -> Result<Vec<PortTest>> {
        rustix::thread::set_name(EXEMPT_NAME).context("cannot name this process")?;
        let mut plans = self.plan(enforcement, policy);
        let background =
            Background::measure(self.root, plans.iter().flatten().map(|it| &it.from.port));
        for plan in plans.iter_mut().flatten() {
            add_control(plan, enforcement, policy, &background);
        }
        rustix::thread::set_name(PLAIN_NAME).context("cannot name this process")?;
        enforcement.start();
        let measure = |plan: Result<Planned, NotRun>| {
            self.measure(plan?, enforcement, policy, &background)
                .map_err(|error| self.failed(&error))
        };
        let measured: Vec<_> = plans.into_iter().map(measure).collect();
        let waiting = measured.iter().flatten().filter(|it| it.before_burst.is_some());
        std::thread::sleep(
            waiting.map(|it| it.run.driver.port_counters_lag).max().unwrap_or(Duration::ZERO),
        );
        let finish =
            |(Candidate { port, .. }, measured): (&Candidate, Result<Measured, NotRun>)| PortTest {
                name: privacy::port_name(self.host, port),
                nic: Nic::of(port),
                run: measured.map(|measured| measured.finish(self.root, port, &background).run),
            };
        Ok(self.candidates.iter().zip(measured).map(finish).collect())
    }

    fn failed(&self, error: &anyhow::Error) -> NotRun {
        NotRun::Error(self.words(error))
    }

    fn words(&self, error: &anyhow::Error) -> String {
        privacy::scrub(&format!("{error:#}"), self.host.host.as_deref())
    }

    /// The ports search at the same time, as each neighbour that does not answer takes a second.
    fn plan(&self, enforcement: &Enforcement, policy: &Policy) -> Vec<Result<Planned, NotRun>> {
        let intent = enforcement.intent(self.root, policy);
        let plan = |at: usize| {
            let own = self.candidates[at].first_rail()?;
            let class = |from: &Rail, to: &Rail| own_class(intent.of(from, to).0, policy);
            let found = search::partner(&self.candidates, at, class)
                .map_err(|error| self.failed(&error))?;
            let (from, to) = match &found {
                Ok(partner) => (&partner.from, &partner.to),
                Err(_) => (own, own),
            };
            let (dscp, rewriting) = intent.of(from, to);
            Ok(Planned { from: from.clone(), found, dscp, rewriting })
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..self.candidates.len()).map(|at| scope.spawn(move || plan(at))).collect();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).collect()
        })
    }

    fn measure(
        &self,
        Planned { from, found, dscp, rewriting }: Planned,
        enforcement: &Enforcement,
        policy: &Policy,
        background: &Background,
    ) -> Result<Measured> {
        let is_rewritten = matches!(rewriting, Rewriting::Expected(_));
        let class = if is_rewritten { Class::NONE } else { own_class(dscp, policy) };
        let to = found.as_ref().map_or(&from, |partner| &partner.to).clone();
        let mut pair = Pair::connect(&from, &to, class)?;
        let given = enforcement.given(self.root, &from, pair.sender_qp());
        let counters = Rdma::open(self.root)
            .and_then(|rdma| QpCounters::start(rdma, &from.port, pair.sender_qp()));
        let (sent, connection) = match found {
            Ok(_) => capture::of(&mut pair, background),
            Err(_) => (pair.send_samples(), Err(Blind::SawNothing)),
        };
        let mut sent = sent.and_then(|()| pair.answer());
        let unread = || "RDMA netlink does not answer".to_owned();
        let (psn_advance, counter_set) = counters
            .map_or_else(|| (Err(unread()), SetReading::Unreadable(unread())), QpCounters::finish);
        let mut before_burst = None;
        if found.is_ok() && sent.is_ok() {
            before_burst = PriorityBytes::sent_by(self.root, &from.port);
            if before_burst.is_some() {
                sent = pair.send_burst();
            }
        }
        let sees_datagrams = is_rewritten && connection.is_err() && self.obeys_handles(&from.port);
        let way = found.map(|partner| Way {
            to: privacy::port_name(self.host, &to.port),
            is_link_local: partner.is_link_local,
            is_apart: partner.is_apart,
            controls: partner.controls,
            marked: partner.marked,
            datagrams: if sees_datagrams { search::in_class_0(&from, &to) } else { Arrived::new() },
            connection,
            burst: None,
        });
        let on_all_links = |priorities: fn(&Netdev) -> Option<u8>| {
            from.port.links.iter().map(priorities).reduce(|all, one| Some(all? & one?)).flatten()
        };
        let run = Run {
            driver: Driver::of(&from.port),
            dscp,
            rewriting,
            given,
            forced: from.port.forced_tos(),
            forces_by_address: from.port.forced_class.iter().any(|it| !it.rules.is_empty()),
            dcqcn: on_all_links(|link| Some(link.dcqcn?.reacts)),
            pfc: on_all_links(|link| link.dcb.as_ref()?.pfc),
            way,
            broken: sent.err().map(|error| self.words(&error)),
            psn_advance,
            counter_set,
        };
        let measured = Measured { run, before_burst };
        // The sooner they are read, the less of a job's traffic is in them.
        let is_prompt = measured.run.driver.port_counters_lag.is_zero();
        Ok(if is_prompt { measured.finish(self.root, &from.port, background) } else { measured })
    }

    fn obeys_handles(&self, port: &Port) -> bool {
        let is_soft_roce = port.is_software() && linux::of(self.root) >= Some(RXE_OBEYS_HANDLES);
        obeys_address_handles(port.driver.as_deref().unwrap_or_default(), is_soft_roce)
    }
}

impl Measured {
    fn finish(mut self, root: &Root, port: &Port, background: &Background) -> Self {
        if let (Some(before), Ok(way)) = (self.before_burst.take(), &mut self.run.way) {
            way.burst = before.burst_since(root, port, background);
        }
        self
    }
}

/// The policy is for the rails, and a network for storage may well have other classes. VFs go with
/// their PF. Soft-RoCE has no model or speed to tell its purpose by.
fn of_other_networks<'a>(host: &'a Snapshot, policy: &'a Policy) -> Vec<&'a Port> {
    let rails = Rails::of(host, policy);
    let has_nic = rails.ports.iter().any(|port| !port.is_software());
    if has_nic { rails.other_whole_ports().collect() } else { Vec::new() }
}

/// What a job asks for that sets the class itself.
fn own_class(dscp: Dscp, policy: &Policy) -> Class {
    let priority = if policy.host.trust == Trust::Pcp { policy.roce.priority } else { 0 };
    Class { tos: dscp.with_ect(), priority }
}

/// A NIC may give every connection one class, and no datagram. A connection that is left alone shows
/// that, where it can be captured.
fn add_control(
    plan: &mut Planned,
    enforcement: &Enforcement,
    policy: &Policy,
    background: &Background,
) {
    let (Ok(partner), Rewriting::Expected(_)) = (&mut plan.found, &plan.rewriting) else { return };
    let Some(tos) = enforcement.left_alone(policy).filter(|tos: &Tos| tos.dscp() != plan.dscp)
    else {
        return;
    };
    if partner.controls.is_empty() || capture::obstacle(&partner.to.port, background).is_some() {
        return;
    }
    let Ok(mut pair) = Pair::connect(&partner.from, &partner.to, Class { tos, priority: 0 }) else {
        return;
    };
    if let (_, Ok(captured)) = capture::of(&mut pair, background) {
        partner.controls.extend(captured.tos);
    }
}
