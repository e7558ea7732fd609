//! Judges what `probe self` saw. A check passes only on evidence that could have shown otherwise.

mod counters;
mod headers;
mod priority;
mod rewrite;
#[cfg(test)]
mod tests;

use roce_model::policy::Policy;
use roce_model::self_test::{Alone, NotRun, PortTest, Run, Transport, Way};
use roce_model::{Course, Finding, Fix, Kind, Rocemark, Status, fix};

const fn kind(id: &'static str, raised: &'static str) -> Kind {
    Kind { id, course: Course::Persistent, statuses: "", raised }
}

/// In the order of [`judge`].
pub const KINDS: [&Kind; 5] = [
    &kind("self-rewrite", "The verbs kprobe gave the class to an RC queue pair that asked for 0."),
    &kind("self-wire", "Its packets arrived in that class at another port, and others did not."),
    &kind("self-priority", "They left the port on the policy's priority, which has PFC."),
    &kind("self-ect", "They arrived ECN-capable."),
    &kind("self-counters", "The queue pair's PSN or its counter set moved."),
];

/// One check's result: `pass` is proven, and `unknown` not testable.
pub struct Outcome {
    pub finding: Finding,
    /// What the evidence was of, unless there was none.
    pub transport: Option<Transport>,
}

/// One outcome for each of [`KINDS`]. `all` are the tests of the node's ports.
pub fn judge(test: &PortTest, all: &[PortTest], policy: &Policy) -> [Outcome; 5] {
    let alike = all.iter().filter(|other| other.nic.model == test.nic.model);
    let alike = alike.filter_map(|other| other.run.as_ref().ok());
    let mut outcomes = match &test.run {
        Ok(run) => [
            rewrite::judge(run),
            headers::wire(run),
            priority::judge(run, policy),
            headers::ect(run, headers::expects_ect(run, alike, policy)),
            counters::judge(run),
        ],
        Err(why) => KINDS.map(|_| not_run(why)),
    };
    for (Outcome { finding, .. }, kind) in outcomes.iter_mut().zip(KINDS) {
        let Finding { status, message, cause, fix, found, .. } = std::mem::take(finding);
        *finding = Finding { cause, fix, found, ..Finding::new(kind, status, &test.name, message) };
    }
    outcomes
}

impl Outcome {
    fn new(status: Status, transport: Option<Transport>, message: impl Into<String>) -> Self {
        Self {
            finding: Finding { status, message: message.into(), ..Finding::default() },
            transport,
        }
    }

    fn proven(transport: Transport, message: impl Into<String>) -> Self {
        Self::new(Status::Pass, Some(transport), message)
    }

    fn failed(transport: Transport, message: impl Into<String>) -> Self {
        Self::new(Status::Fail, Some(transport), message)
    }

    fn not_testable(message: impl Into<String>) -> Self {
        Self::new(Status::Unknown, None, message)
    }

    fn cause(self, cause: impl Into<String>) -> Self {
        Self { finding: self.finding.cause(cause), ..self }
    }

    fn fix(self, fix: impl Into<Fix>) -> Self {
        Self { finding: self.finding.fix(fix), ..self }
    }

    /// The figures. They are kept out of the message, so that ports can share that.
    fn found(self, found: String) -> Self {
        Self { finding: Finding { found: Some(found), ..self.finding }, ..self }
    }
}

fn not_run(why: &NotRun) -> Outcome {
    let look = || fix!["see ", Rocemark::CheckHost];
    match why {
        NotRun::Down => Outcome::not_testable("the port is not up (link-down)").fix(look()),
        NotRun::NoAddress => Outcome::not_testable("the port has no RoCE v2 address").fix(look()),
        NotRun::Error(error) => Outcome::not_testable(error.clone())
            .fix("see that `ibv_rc_pingpong` works on this port, as this user"),
    }
}

/// What shows the class from another node instead.
fn from_a_peer() -> Fix {
    fix![
        "capture a job on the peer or at the switch; ",
        Rocemark::Probe.with("PEER"),
        " tests the path"
    ]
}

/// The way on which packets went to another port, or else why nothing can be said of the wire.
fn way_of(run: &Run) -> Result<&Way, Box<Outcome>> {
    run.way.as_ref().map_err(|alone| {
        let (message, first) = match alone {
            Alone::OnlyPort => ("no other port is up to send to", "bring up a second port"),
            Alone::NoWay => (
                "no other port of this node answers through the fabric",
                "route between two rails, or give two ports of one switch IPv6 link-local addresses",
            ),
        };
        let outcome = Outcome::not_testable(message)
            .cause("what a port sends to itself turns round inside the NIC")
            .fix(fix![first, "; or ", from_a_peer()]);
        Box::new(outcome)
    })
}

fn stayed_inside() -> Outcome {
    Outcome::not_testable("nothing shows that the packets left the NIC")
        .cause("the two may be functions of one physical port, or its counters leave RoCE out")
        .fix(fix!["choose ports of two cards with --from; or ", from_a_peer()])
}

fn carried_nothing() -> Outcome {
    Outcome::not_testable("the RC connection carried nothing")
}
