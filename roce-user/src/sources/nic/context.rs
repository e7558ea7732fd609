//! What mlx5 firmware holds of a queue pair: its class, its source port, and whether it is stuck.
//!
//! No real dump was at hand to check this against. So an answer counts only if it has the peer
//! that the kernel lists.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use roce_common::verbs::memory::Memory;
use roce_common::verbs::mlx5::{self, Progress};
use roce_common::verbs::request::Path;
use roce_linux::nldev::{Listed, Rdma, RdmaLink};
use roce_model::flows::psn::distance;
use roce_model::host::{QpState, QpType};

use super::psns::LARGEST_WINDOW;

/// The most dumps asked of one device in a pass. Each is a firmware command, which delays the jobs' own.
const QUESTIONS_AT_ONCE: usize = 256;
/// Segments of a higher type are about the dump itself (mstflint b9d9e84, resourcetools).
const LAST_RESOURCE_TYPE: u16 = 0xfeff;
const RESOURCE_HEADER: usize = 16;
/// A packet that is unacknowledged for this long is stuck: it is thousands of congested round trips.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(100);

/// With another peer or thread, the number is a new connection.
type ContextKey = (RdmaLink, u32, u32, Option<u32>);

#[derive(Clone, Copy)]
pub(super) struct QpContext {
    pub path: Path,
    pub src_port: Option<u16>,
    /// `None` until there is something to compare with.
    pub is_stuck: Option<bool>,
    progress: Progress,
    /// Since when the same packet has been the last to be acknowledged, with more under way.
    waits_since: Option<Instant>,
}

/// Each queue pair is asked about once, and again only when it stops sending.
#[derive(Default)]
pub(super) struct Contexts {
    answers: HashMap<ContextKey, Option<QpContext>>,
    before: HashMap<ContextKey, Option<QpContext>>,
    asked: HashMap<u32, usize>,
}

impl Contexts {
    /// Forgets the queue pairs that were not wanted since the last call.
    pub fn start_pass(&mut self) {
        self.before = std::mem::take(&mut self.answers);
        self.asked.clear();
    }

    pub fn get(
        &mut self,
        rdma: &mut Rdma,
        link: RdmaLink,
        listed: &Listed,
        has_stopped_sending: bool,
        now: Instant,
    ) -> Option<QpContext> {
        let peer_qp = listed.peer_qp?;
        let key = (link, listed.qp, peer_qp, listed.thread);
        let known = self.before.remove(&key);
        // Only RC is acknowledged.
        let can_be_stuck = listed.kind == QpType::Rc && listed.state == QpState::Rts;
        let is_wanted = match known {
            None => true,
            Some(None) => false,
            Some(Some(context)) => {
                can_be_stuck && context.may_be_stuck(listed, has_stopped_sending)
            }
        };
        let asked = self.asked.entry(link.device).or_default();
        let answer = if !is_wanted {
            known?.map(|context| QpContext { is_stuck: Some(false), ..context })
        } else if *asked < QUESTIONS_AT_ONCE {
            *asked += 1;
            let dump = rdma.raw_context(link, listed.qp).ok();
            let fresh = dump.and_then(|dump| QpContext::parse(&dump, peer_qp, now));
            match (fresh, known.flatten()) {
                (Some(fresh), Some(earlier)) => Some(fresh.after(&earlier, now)),
                (fresh, earlier) => fresh.or(earlier.map(QpContext::without_verdict)),
            }
        } else {
            known?.map(QpContext::without_verdict)
        };
        self.answers.insert(key, answer);
        if can_be_stuck { answer } else { answer.map(QpContext::without_verdict) }
    }
}

impl QpContext {
    /// Each segment starts with its length in words and its type (`fill_res_raw` in Linux 6.12,
    /// drivers/infiniband/hw/mlx5/restrack.c, passes them on as they are).
    fn parse(mut dump: &[u8], peer_qp: u32, now: Instant) -> Option<Self> {
        let message = loop {
            let &[a, b, c, d] = dump.first_chunk()?;
            let len = 4 * usize::from(u16::from_be_bytes([a, b]));
            let (segment, rest) = dump.split_at_checked(len.max(4))?;
            if u16::from_be_bytes([c, d]) <= LAST_RESOURCE_TYPE {
                break segment.get(RESOURCE_HEADER..)?;
            }
            dump = rest;
        };
        let start = message.read(0)?;
        let path = mlx5::path(&start);
        if path.peer_qp != peer_qp || path.peer_gid == [0, 0] {
            return None;
        }
        let progress = mlx5::progress(&message.read(0)?);
        let unacknowledged = distance(progress.last_acked_psn + 1, progress.next_send_psn);
        let waits_since = (1..=LARGEST_WINDOW).contains(&unacknowledged).then_some(now);
        let is_stuck = if waits_since.is_some() { None } else { Some(false) };
        Some(Self { path, src_port: mlx5::source_port(&start), is_stuck, progress, waits_since })
    }

    /// One that is stuck goes back and forth as it retries, so it is asked about until it moves on.
    fn may_be_stuck(&self, listed: &Listed, has_stopped_sending: bool) -> bool {
        let is_known_idle =
            self.waits_since.is_none() && listed.send_psn == Some(self.progress.next_send_psn);
        self.is_stuck == Some(true) || has_stopped_sending && !is_known_idle
    }

    fn after(self, earlier: &Self, now: Instant) -> Self {
        let is_same_wait = self.waits_since.is_some()
            && self.progress.last_acked_psn == earlier.progress.last_acked_psn;
        let (Some(since), true) = (earlier.waits_since, is_same_wait) else { return self };
        let is_stuck = (now.saturating_duration_since(since) >= LONGEST_ROUND_TRIP).then_some(true);
        Self { waits_since: Some(since), is_stuck, ..self }
    }

    fn without_verdict(self) -> Self {
        Self { is_stuck: None, ..self }
    }
}
