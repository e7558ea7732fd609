//! What explains several symptoms.

use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::baseline::Measure;
use crate::timeline::{NodeId, PortId};
use crate::{ChangePoint, Entity, Fix, Impact, Span};

/// Programs rely on the names. The comments are the manual's words.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum CauseId {
    /// A cycle of paused queues that send nothing. The place is one of them.
    PauseDeadlock,
    /// A link is down, or went down.
    LinkDown,
    /// A host drains slower than its link, and its pauses spread.
    SlowReceiver,
    /// A link that is in use runs below its like.
    SlowLink,
    /// A link corrupts frames, or its switch port drops those of the lossless class.
    LossyLink,
    /// Error correction mends so many of a link's bits that it will soon lose frames.
    LinkWear,
    /// A queue fills until PFC fires, with few or no marks. The peer is its next hop.
    EcnTooLate,
    /// Senders together exceed a receiver's link. The node is the switch, and the peer the receiver.
    Incast,
    /// Flows share an uplink while another has room. The node is the switch that queues.
    EcmpCollision,
    /// All the parallel links are full.
    Oversubscribed,
    /// One rank starts late on a sound network.
    Straggler,
    /// A host has stopped answering, or a rank is gone.
    DeadPeer,
    /// Hosts cannot reach each other: a wrong GID, no route, or a firewall.
    Unreachable,
    /// A hop drops large frames.
    PathMtu,
    /// A host sends RoCE in another class, or a port does not keep its class lossless.
    Mismarked,
    /// A hop rewrites the DSCP.
    Remarked,
    /// A job failed or is slow for a reason of its own, of its host or of its NIC, and not of the network.
    JobError,
    /// Pauses arrive, and where they start is out of view.
    PauseStorm,
    /// Marks do harm, and the queue that makes them is out of view.
    Congestion,
}

impl CauseId {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether too much traffic is the trouble, and nothing is broken.
    pub fn is_congestion(self) -> bool {
        matches!(self, Self::Incast | Self::EcmpCollision | Self::Oversubscribed | Self::Congestion)
    }
}

/// The most certain first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Confidence {
    /// The place's own counters show it, and nothing else fits them.
    Sure,
    Likely,
    Possible,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The link that leaves this port.
    Link(PortId),
    Port(PortId),
    Node(NodeId),
    Unknown,
}

impl Place {
    /// The port itself, or the one that the link leaves.
    pub fn port(self) -> Option<PortId> {
        match self {
            Self::Link(port) | Self::Port(port) => Some(port),
            Self::Node(_) | Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub id: CauseId,
    pub place: Place,
    pub confidence: Confidence,
    /// The fault itself was seen, so `confidence` tells only whether it is what harms a job.
    pub is_seen: bool,
    /// From 0 to 1: how bad it is, among causes of its kind.
    pub weight: f64,
    pub span: Option<Span>,
    /// The counter that shows when it was there, and its port.
    pub signal: Option<(PortId, Measure)>,
    /// What that showed when it began. `None` if it was there from the first reading on.
    pub onset: Option<ChangePoint>,
    pub impact: Option<Impact>,
    /// Its own signs are mild, so it is a cause only if throughput fell as it began.
    pub needs_impact: bool,
    pub message: String,
    pub evidence: Vec<String>,
    /// What feeds the bottleneck.
    pub culprits: Vec<Entity>,
    /// What sends to a slow host or over a slow link, and is not to blame for that.
    pub senders: Vec<Entity>,
    /// What else it slows.
    pub victims: Vec<Entity>,
    /// The ports that its pauses reach, the nearest first.
    pub spread: Vec<PortId>,
    /// Where it may be, and the one reading that would tell.
    pub candidates: Vec<Place>,
    pub to_decide: Option<String>,
    pub fix: Fix,
    /// The ids of the findings that it explains, each with their number.
    pub symptoms: Vec<(&'static str, usize)>,
}

impl Cause {
    pub fn new(id: CauseId, place: Place, confidence: Confidence, message: String) -> Self {
        Self {
            id,
            place,
            confidence,
            is_seen: false,
            weight: 0.5,
            span: None,
            signal: None,
            onset: None,
            impact: None,
            needs_impact: false,
            message: sentence(message),
            evidence: Vec::new(),
            culprits: Vec::new(),
            senders: Vec::new(),
            victims: Vec::new(),
            spread: Vec::new(),
            candidates: Vec::new(),
            to_decide: None,
            fix: Fix::default(),
            symptoms: Vec::new(),
        }
    }

    pub fn reword(&mut self, message: String) {
        self.message = sentence(message);
    }

    /// Notes one more finding with this id that it explains.
    pub fn count_symptom(&mut self, id: &'static str) {
        match self.symptoms.binary_search_by_key(&id, |(known, _)| known) {
            Ok(at) => self.symptoms[at].1 += 1,
            Err(at) => self.symptoms.insert(at, (id, 1)),
        }
    }

    pub fn weight(self, weight: f64) -> Self {
        Self { weight: weight.clamp(0.0, 1.0), ..self }
    }

    pub fn shown_by(self, port: PortId, measure: Measure) -> Self {
        Self { signal: Some((port, measure)), ..self }
    }

    pub fn fix(self, fix: impl Into<Fix>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub fn evidence(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub fn undecided(
        self,
        candidates: impl IntoIterator<Item = Place>,
        reading: impl Into<String>,
    ) -> Self {
        Self {
            candidates: candidates.into_iter().collect(),
            to_decide: Some(reading.into()),
            ..self
        }
    }
}

/// Only two words are capitalised, as any other may be the name of a host or a port.
fn sentence(mut message: String) -> String {
    if message.starts_with("the ") || message.starts_with("its ") {
        message[..1].make_ascii_uppercase();
    }
    message
}
