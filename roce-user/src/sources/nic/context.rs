//! The class of an mlx5 queue pair that connected unseen, from the firmware's own context.
//!
//! No real dump was at hand to check this against. So an answer counts only if it has the peer
//! that the kernel lists.

use std::collections::HashMap;

use roce_common::verbs::memory::Memory;
use roce_common::verbs::mlx5;
use roce_common::verbs::request::Path;

use crate::sys::nldev::{Link, Listed, Rdma};

/// Each is a command to the firmware, which jobs wait for too.
const QUESTIONS_AT_ONCE: usize = 256;
/// Segments of a higher type are about the dump itself (mstflint b9d9e84, resourcetools).
const LAST_RESOURCE_TYPE: u16 = 0xfeff;
const RESOURCE_HEADER: usize = 16;

/// With another peer or thread, the number is a new connection.
type Key = (Link, u32, u32, Option<u32>);

/// Each queue pair is asked about once, whatever the answer.
#[derive(Default)]
pub(super) struct Contexts {
    answers: HashMap<Key, Option<Path>>,
    before: HashMap<Key, Option<Path>>,
    asked: usize,
}

impl Contexts {
    /// Forgets the queue pairs that were not wanted since the last call.
    pub fn start_pass(&mut self) {
        self.before = std::mem::take(&mut self.answers);
        self.asked = 0;
    }

    pub fn get(&mut self, rdma: &mut Rdma, link: Link, listed: &Listed) -> Option<Path> {
        let peer_qp = listed.peer_qp?;
        let key = (link, listed.qp, peer_qp, listed.thread);
        let answer = match self.before.remove(&key) {
            Some(answer) => answer,
            None if self.asked == QUESTIONS_AT_ONCE => return None,
            None => {
                self.asked += 1;
                rdma.raw_context(link, listed.qp).ok().and_then(|dump| path_in(&dump, peer_qp))
            }
        };
        self.answers.insert(key, answer);
        answer
    }
}

/// Each segment starts with its length in words and its type (`fill_res_raw` in Linux 6.12,
/// drivers/infiniband/hw/mlx5/restrack.c, passes them on as they are).
fn path_in(mut dump: &[u8], peer_qp: u32) -> Option<Path> {
    loop {
        let &[a, b, c, d] = dump.first_chunk()?;
        let len = 4 * usize::from(u16::from_be_bytes([a, b]));
        let (segment, rest) = dump.split_at_checked(len.max(4))?;
        if u16::from_be_bytes([c, d]) <= LAST_RESOURCE_TYPE {
            let path = mlx5::path(&segment.get(RESOURCE_HEADER..)?.read(0)?);
            return (path.peer_qp == peer_qp && path.peer_gid != [0, 0]).then_some(path);
        }
        dump = rest;
    }
}
