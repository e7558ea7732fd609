//! A model of the kernel's RDMA netlink over mlx5, after Linux 6.12 and 6.15 in drivers/infiniband:
//! core/nldev.c, core/counters.c and hw/mlx5/counters.c. It sends all that those send.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use roce_linux::netlink::{Attributes, NetlinkMessage, u16_at, u32_at};
use roce_linux::nldev::attribute::*;
use roce_linux::nldev::{Rdma, RdmaTransport};

use super::mlx5;

pub const FIRST_QP: u32 = 100;
const MANUAL: u32 = 2;
const PATH_MIG_STATE: u16 = 25;
const PSNS: u32 = 1 << 24;

const QUEUE_COUNTERS: &str = "rx_write_requests rx_read_requests rx_atomic_requests rx_dct_connect \
    out_of_buffer out_of_sequence duplicate_request rnr_nak_retry_err packet_seq_err \
    implied_nak_seq_err local_ack_timeout_err resp_local_length_error resp_cqe_error req_cqe_error \
    req_remote_invalid_request req_remote_access_errors resp_remote_access_errors \
    resp_cqe_flush_error req_cqe_flush_error req_transport_retries_exceeded req_rnr_retries_exceeded \
    roce_adp_retrans roce_adp_retrans_to roce_slow_restart roce_slow_restart_cnps \
    roce_slow_restart_trans";
/// A set has these names too, and nothing ever fills them there.
const PORT_COUNTERS: &str =
    "rp_cnp_ignored rp_cnp_handled np_ecn_marked_roce_packets np_cnp_sent rx_icrc_encapsulated";
pub const OPTIONAL: [&str; 7] = [
    "cc_rx_ce_pkts",
    "cc_rx_cnp_pkts",
    "cc_tx_cnp_pkts",
    "rdma_tx_packets",
    "rdma_tx_bytes",
    "rdma_rx_packets",
    "rdma_rx_bytes",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Linux {
    /// No optional counters, and no request for them.
    V5_15,
    /// Three of them, for the port alone.
    V6_12,
    #[default]
    V6_15,
}

/// What has happened to one queue pair.
#[derive(Clone, Default)]
pub struct Life {
    pub sent: u32,
    /// Of those.
    pub unacknowledged: u32,
    pub received: u32,
    pub is_gone: bool,
    /// The firmware does not move it to another set.
    pub refuses_sets: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    pub queue_pairs: Vec<u32>,
    /// The optional counters that were on when it was bound.
    pub optional: Vec<&'static str>,
    pub values: HashMap<&'static str, u64>,
}

/// Every device shows the same.
#[derive(Default)]
pub struct Model {
    pub linux: Linux,
    pub devices: u32,
    /// Each reload of the driver gives its devices new indexes.
    pub reloads: u32,
    pub queue_pairs_each: u32,
    pub lives: HashMap<u32, Life>,
    pub port: HashMap<&'static str, u64>,
    /// Sent and received. Only sysfs has those.
    pub packets: u64,
    pub enabled: Vec<&'static str>,
    /// The optional counters that the firmware cannot count.
    pub unsupported: Vec<&'static str>,
    pub sets: BTreeMap<u32, Set>,
    pub most_sets: Option<usize>,
    /// The DSCP in the firmware's contexts, if it gives them.
    pub context_dscp: Option<u8>,
    pub refuses_to_list: bool,
    /// After so many more changes nothing arrives, as if the asker had been killed.
    pub changes_until_killed: Option<u32>,
    pub changes: u32,
    pub contexts_asked: u32,
    pub lists_asked: u32,
    pub ports_asked: u32,
    /// How often a counter set was read from the firmware.
    pub set_queries: usize,
}

fn reply() -> NetlinkMessage {
    NetlinkMessage::new(0, 0, &[])
}

/// A dump, in as many replies as it takes.
fn table<T>(
    kind: u16,
    entries: &[T],
    fill: impl Fn(NetlinkMessage, &T) -> NetlinkMessage,
) -> Vec<NetlinkMessage> {
    entries.chunks(16).map(|part| list(reply(), kind, part, &fill)).collect()
}

/// An entry's number follows its table's.
fn list<T>(
    to: NetlinkMessage,
    kind: u16,
    entries: &[T],
    fill: impl Fn(NetlinkMessage, &T) -> NetlinkMessage,
) -> NetlinkMessage {
    to.nested(kind, |table| {
        entries.iter().fold(table, |table, one| table.nested(kind + 1, |entry| fill(entry, one)))
    })
}

impl Model {
    /// Packets arrive for a queue pair, `marked` of them with CE.
    pub fn receive(&mut self, qp: u32, packets: u32, marked: u32) {
        self.lives.entry(qp).or_default().received += packets;
        self.packets += u64::from(packets);
        let (unmarked, marked) = (u64::from(packets - marked), u64::from(marked));
        for name in ["np_ecn_marked_roce_packets", "np_cnp_sent"] {
            *self.port.entry(name).or_default() += marked;
        }
        // The rules for CE and CNPs come first, and end the look-up.
        let counts = [marked, 0, marked, 0, 0, unmarked, unmarked * 4170];
        for (name, count) in OPTIONAL.into_iter().zip(counts) {
            if self.enabled.contains(&name) {
                *self.port.entry(name).or_default() += count;
            }
            if let Some(set) = self.set_of(qp).filter(|set| set.optional.contains(&name)) {
                *set.values.entry(name).or_default() += count;
            }
        }
    }

    pub fn send(&mut self, qp: u32, packets: u32) {
        self.lives.entry(qp).or_default().sent += packets;
        self.packets += u64::from(packets);
    }

    pub fn set_of(&mut self, qp: u32) -> Option<&mut Set> {
        self.sets.values_mut().find(|set| set.queue_pairs.contains(&qp))
    }

    /// The queue pairs of each set.
    pub fn bound(&self) -> Vec<Vec<u32>> {
        let mut all: Vec<_> = self.sets.values().map(|set| set.queue_pairs.clone()).collect();
        all.sort();
        all
    }

    pub fn destroy(&mut self, qp: u32) {
        self.lives.entry(qp).or_default().is_gone = true;
        self.unbind(qp);
    }

    fn life(&self, qp: u32) -> Life {
        self.lives.get(&qp).cloned().unwrap_or_default()
    }

    /// The index and name of each.
    fn optional(&self) -> Vec<(u32, &'static str)> {
        let count = [0, 3, OPTIONAL.len()][self.linux as usize];
        (self.always_on().count() as u32..).zip(OPTIONAL).take(count).collect()
    }

    pub fn always_on(&self) -> impl Iterator<Item = &'static str> {
        QUEUE_COUNTERS.split(' ').chain(PORT_COUNTERS.split(' '))
    }

    fn counters(
        &self,
        to: NetlinkMessage,
        optional: &[&'static str],
        values: &HashMap<&str, u64>,
    ) -> NetlinkMessage {
        let names: Vec<&str> = self.always_on().chain(optional.iter().copied()).collect();
        list(to, HWCOUNTERS, &names, |entry, name| {
            let value = values.get(name).unwrap_or(&0).to_ne_bytes();
            entry.string(HWCOUNTER_NAME, name).bytes(HWCOUNTER_VALUE, &value)
        })
    }

    fn queue_pairs(&self) -> Vec<NetlinkMessage> {
        let numbers = (FIRST_QP..).take(self.queue_pairs_each as usize);
        let living: Vec<u32> = numbers.filter(|qp| !self.life(*qp).is_gone).collect();
        table(QP, &living, |entry, &qp| self.queue_pair(entry, qp))
    }

    fn queue_pair(&self, entry: NetlinkMessage, qp: u32) -> NetlinkMessage {
        entry
            .u32(PORT_INDEX, 1)
            .u32(LQPN, qp)
            .u32(PD_NUMBER, 2 + qp % 2)
            .u32(PID, 4120 + qp % 2)
            .u32(RQPN, qp + 5000)
            .u32(RQ_PSN, self.life(qp).received % PSNS)
            .u32(SQ_PSN, self.life(qp).sent % PSNS)
            .bytes(PATH_MIG_STATE, &[0])
            .bytes(TYPE, &[2])
            .bytes(STATE, &[3])
    }

    fn context(&self, qp: u32) -> io::Result<NetlinkMessage> {
        let Life { sent, unacknowledged, .. } = self.life(qp);
        let context = mlx5::Context {
            peer_qp: if qp == 103 { 1 } else { qp + 5000 },
            dscp: self.context_dscp.ok_or(ErrorKind::InvalidInput)?,
            src_port: 0xc000 | qp as u16,
            next_send_psn: sent % PSNS,
            last_acked_psn: sent.wrapping_sub(unacknowledged + 1) % PSNS,
        };
        Ok(reply().bytes(RAW, &mlx5::dump(context)))
    }

    /// It goes through the counters in order, and stops at the first that fails.
    fn enable(&mut self, wanted: &[u32]) -> io::Result<()> {
        for (index, name) in self.optional() {
            if wanted.contains(&index) && self.unsupported.contains(&name) {
                return Err(ErrorKind::Unsupported.into());
            }
            self.enabled.retain(|on| *on != name);
            self.enabled.extend(wanted.contains(&index).then_some(name));
        }
        Ok(())
    }

    pub fn bind(&mut self, qp: u32, set: Option<u32>) -> io::Result<u32> {
        if self.life(qp).is_gone {
            return Err(ErrorKind::NotFound.into());
        }
        let is_refused = self.life(qp).refuses_sets || self.set_of(qp).is_some();
        let id = match set {
            Some(id) if !self.sets.contains_key(&id) => return Err(ErrorKind::NotFound.into()),
            Some(_) if is_refused => return Err(ErrorKind::InvalidInput.into()),
            Some(id) => id,
            None if is_refused || self.most_sets.is_some_and(|most| self.sets.len() >= most) => {
                return Err(ErrorKind::OutOfMemory.into());
            }
            // The firmware uses its numbers again.
            None => (4..).find(|id| !self.sets.contains_key(id)).unwrap(),
        };
        let optional = if self.linux == Linux::V6_15 { self.enabled.clone() } else { Vec::new() };
        self.sets.entry(id).or_insert(Set { optional, ..Set::default() }).queue_pairs.push(qp);
        Ok(id)
    }

    fn unbind(&mut self, qp: u32) {
        self.sets.values_mut().for_each(|set| set.queue_pairs.retain(|bound| *bound != qp));
        self.sets.retain(|_, set| !set.queue_pairs.is_empty());
    }

    fn sets(&self) -> Vec<NetlinkMessage> {
        table(COUNTER, &Vec::from_iter(&self.sets), |entry, (id, set)| {
            let entry = entry.u32(PORT_INDEX, 1).u32(COUNTER_ID, **id).u32(STAT_MODE, MANUAL);
            let entry = list(entry, QP, &set.queue_pairs, |entry, qp| entry.u32(LQPN, *qp));
            self.counters(entry, &set.optional, &set.values)
        })
    }

    fn answer(&mut self, command: u16, asked: Attributes<'_>) -> io::Result<Vec<NetlinkMessage>> {
        let qp = asked.u32(LQPN);
        Ok(match command {
            1 => (0..self.devices)
                .map(|at| {
                    let index = at + self.reloads * self.devices;
                    reply().u32(DEV_INDEX, index).string(DEV_NAME, &format!("mlx5_{at}"))
                })
                .collect(),
            10 if self.refuses_to_list => return Err(ErrorKind::TimedOut.into()),
            10 if qp.is_some() => vec![self.queue_pair(reply(), qp.unwrap())],
            10 => {
                self.lists_asked += 1;
                self.queue_pairs()
            }
            16 if qp.is_some() => {
                vec![reply().u32(COUNTER_ID, self.bind(qp.unwrap(), asked.u32(COUNTER_ID))?)]
            }
            16 | 24 if self.linux == Linux::V5_15 => return Err(ErrorKind::InvalidInput.into()),
            16 => {
                let indexes = asked.nested(HWCOUNTERS).iter().map(|(_, at)| u32_at(at, 0).unwrap());
                self.enable(&indexes.collect::<Vec<_>>())?;
                Vec::new()
            }
            17 if asked.get(STAT_RES).is_some() => {
                self.set_queries += self.sets.len();
                self.sets()
            }
            17 => {
                self.ports_asked += 1;
                // `stat_get_doit_default_counter` sums every bound set for each counter.
                self.set_queries += self.always_on().count() * self.sets.len();
                vec![self.counters(reply(), &self.enabled, &self.port)]
            }
            18 => {
                let set = self.sets.get(&asked.u32(COUNTER_ID).unwrap());
                match qp.unwrap() {
                    qp if self.life(qp).is_gone => return Err(ErrorKind::NotFound.into()),
                    qp if set.is_some_and(|set| set.queue_pairs.contains(&qp)) => self.unbind(qp),
                    _ => return Err(ErrorKind::InvalidInput.into()),
                }
                Vec::new()
            }
            19 => {
                self.contexts_asked += 1;
                vec![self.context(qp.unwrap())?]
            }
            24 => table(HWCOUNTERS, &self.optional(), |entry, (index, name)| {
                entry
                    .string(HWCOUNTER_NAME, name)
                    .u32(HWCOUNTER_INDEX, *index)
                    .bytes(HWCOUNTER_DYNAMIC, &[self.enabled.contains(name).into()])
            }),
            // Nothing was connected by RDMA CM, and each maker of a queue pair lives.
            11 | 14 | 22 => Vec::new(),
            _ => return Err(ErrorKind::Unsupported.into()),
        })
    }
}

#[derive(Clone)]
pub struct ModelKernel(Arc<Mutex<Model>>);

impl ModelKernel {
    pub fn new(model: Model) -> (Self, Option<Rdma>) {
        let kernel = Self(Arc::new(Mutex::new(model)));
        (kernel.clone(), kernel.open())
    }

    pub fn open(&self) -> Option<Rdma> {
        Rdma::over(Box::new(self.clone()))
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.0.lock().unwrap()
    }
}

impl RdmaTransport for ModelKernel {
    fn ask(&mut self, request: &NetlinkMessage) -> io::Result<Vec<Vec<u8>>> {
        let (mut model, bytes) = (self.model(), request.encode(0));
        let command = u16_at(&bytes, 4).unwrap() & 0x3ff;
        let is_killed = |model: &Model| model.changes_until_killed == Some(0);
        if is_killed(&model) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let replies = model.answer(command, Attributes(&bytes[16..]))?;
        if matches!(command, 16 | 18) {
            model.changes += 1;
            model.changes_until_killed.iter_mut().for_each(|left| *left -= 1);
        }
        Ok(replies.iter().map(|reply| reply.encode(0).split_off(16)).collect())
    }
}
