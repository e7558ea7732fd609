//! All that a responder decides, apart from its sockets.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::message::{Card, MAX_ROUTERS, PAGE_ENTRIES, ProbeFate, ProbeMessage, REQUEST_BYTES};

const MAX_SESSIONS: usize = 256;
/// So that one host cannot push out the others' sessions.
const MAX_SESSIONS_OF_PEER: usize = 8;
/// The most replies over RoCE, and answers over UDP, that all peers together get in a second.
const REPLIES: f64 = 20_000.0;
const ANSWERS: f64 = 500.0;

/// With more probers at once, their probes would exceed the rate or the buffers, and look lost.
const MOST_AT_ONCE: usize = 4;
/// A prober that has been silent for this long has finished.
const ACTIVE: Duration = Duration::from_millis(500);

/// A token bucket that holds one second's worth.
struct Limit {
    rate: f64,
    tokens: f64,
    filled: Instant,
}

impl Limit {
    fn new(rate: f64, now: Instant) -> Self {
        Self { rate, tokens: rate, filled: now }
    }

    fn allows(&mut self, now: Instant) -> bool {
        self.tokens = self.rate.min(self.tokens + self.rate * (now - self.filled).as_secs_f64());
        self.filled = now;
        let has_one = self.tokens >= 1.0;
        self.tokens -= f64::from(has_one);
        has_one
    }
}

/// A path back that a peer wants traced.
pub struct Tracing {
    pub session: u64,
    pub path: u16,
    pub tos: u8,
    pub routers: u8,
}

struct ResponderSession {
    peer: IpAddr,
    heard: Instant,
    fates: Vec<ProbeFate>,
}

pub struct Sessions {
    card: Card,
    /// A session's number is a keyed hash, so a sender that does not get our packets cannot know it.
    key: RandomState,
    open: HashMap<u64, ResponderSession>,
    replies: Limit,
    answers: Limit,
}

impl Sessions {
    pub fn new(card: Card, now: Instant) -> Self {
        let replies = Limit::new(REPLIES, now);
        let answers = Limit::new(ANSWERS, now);
        Self { card, key: RandomState::new(), open: HashMap::new(), replies, answers }
    }

    fn of(&mut self, number: u64, peer: IpAddr, now: Instant) -> Option<&mut ResponderSession> {
        let session = self.open.get_mut(&number).filter(|session| session.peer == peer)?;
        session.heard = now;
        Some(session)
    }

    fn is_busy_for(&self, peer: IpAddr, now: Instant) -> bool {
        let active = self.open.values().filter(|session| now - session.heard < ACTIVE);
        let peers: HashSet<IpAddr> = active.map(|session| session.peer).collect();
        peers.len() >= MOST_AT_ONCE && !peers.contains(&peer)
    }

    fn begin(&mut self, peer: IpAddr, nonce: u64, now: Instant) -> u64 {
        let number = self.key.hash_one((peer, nonce));
        let is_greedy = self.open.values().filter(|session| session.peer == peer).count()
            >= MAX_SESSIONS_OF_PEER;
        if !self.open.contains_key(&number) && (is_greedy || self.open.len() >= MAX_SESSIONS) {
            let victims =
                self.open.iter().filter(|(_, session)| !is_greedy || session.peer == peer);
            let oldest =
                victims.min_by_key(|(_, session)| session.heard).map(|(number, _)| *number);
            oldest.and_then(|number| self.open.remove(&number));
        }
        self.open.entry(number).or_insert(ResponderSession { peer, heard: now, fates: Vec::new() });
        number
    }

    /// The answer to a packet over UDP. One that takes a while is left to `trace`.
    pub fn answer(
        &mut self,
        peer: IpAddr,
        request: &[u8],
        now: Instant,
        trace: impl FnOnce(Tracing),
    ) -> Option<Vec<u8>> {
        let message = ProbeMessage::decode(request)?;
        if request.len() < REQUEST_BYTES || !self.answers.allows(now) {
            return None;
        }
        let answer = match message {
            ProbeMessage::Hello { nonce } if self.is_busy_for(peer, now) => {
                ProbeMessage::Busy { nonce }
            }
            ProbeMessage::Hello { nonce } => ProbeMessage::Welcome {
                nonce,
                session: self.begin(peer, nonce, now),
                card: self.card.clone(),
            },
            ProbeMessage::AskLog { session, page } => {
                let fates =
                    self.of(session, peer, now)?.fates.chunks(PAGE_ENTRIES).nth(page.into());
                ProbeMessage::Log { session, page, fates: fates.unwrap_or_default().to_vec() }
            }
            ProbeMessage::AskTrace { session, path, tos, routers } => {
                self.of(session, peer, now)?;
                trace(Tracing { session, path, tos, routers: routers.min(MAX_ROUTERS) });
                return None;
            }
            _ => return None,
        };
        Some(answer.encode()).filter(|answer| answer.len() <= request.len())
    }

    /// Notes a probe that came with `tos`. `reply` is called if it may be answered, and says
    /// whether it was. No probe is answered twice.
    pub fn probed(
        &mut self,
        peer: IpAddr,
        (session, number): (u64, u16),
        tos: u8,
        now: Instant,
        reply: impl FnOnce() -> bool,
    ) {
        let number = usize::from(number);
        let is_new = |session: &mut ResponderSession| {
            session.fates.get(number).is_none_or(|fate| *fate == ProbeFate::Missing)
        };
        if !self.of(session, peer, now).is_some_and(is_new) {
            return;
        }
        let is_answered = self.replies.allows(now) && reply();
        if let Some(session) = self.of(session, peer, now) {
            session.fates.resize(session.fates.len().max(number + 1), ProbeFate::Missing);
            session.fates[number] =
                if is_answered { ProbeFate::Answered(tos) } else { ProbeFate::Unanswered(tos) };
        }
    }
}

/// For the time that a reply says it was held.
pub fn nanoseconds(time: Duration) -> u32 {
    u32::try_from(time.as_nanos()).unwrap_or(u32::MAX)
}
