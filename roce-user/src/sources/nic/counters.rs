//! One vocabulary over every driver's port counters, and their change over time.

use std::time::Duration;

use roce_model::flows::{Peaks, Signal, Stretch};
use roce_model::host::{Port, Raw};

use crate::sys::nldev::{DEVICES, Rdma};
use crate::sys::{Root, dcb, ethtool};

/// Our name, and the drivers' names for it: the first that a port has counts. The order within a
/// line is mlx5, bnxt_re, irdma, ionic, rxe.
pub const COUNTERS: [(&str, &[&str]); 16] = [
    (
        "rx_bytes",
        &[
            "rx_bytes",
            "ip4InOctets+ip6InOctets",
            "rx_rdma_ucast_bytes",
            "rcvd_bytes",
            "port_rcv_data",
        ],
    ),
    (
        "tx_bytes",
        &[
            "tx_bytes",
            "ip4OutOctets+ip6OutOctets",
            "tx_rdma_ucast_bytes",
            "sent_bytes",
            "port_xmit_data",
        ],
    ),
    (
        "rx_packets",
        &["rx_pkts", "ip4InPkts+ip6InPkts", "rx_rdma_ucast_pkts", "rcvd_pkts", "port_rcv_packets"],
    ),
    (
        "tx_packets",
        &[
            "tx_pkts",
            "ip4OutPkts+ip6OutPkts",
            "tx_rdma_ucast_pkts",
            "sent_pkts",
            "port_xmit_packets",
        ],
    ),
    (
        "ce_received",
        &[
            "np_ecn_marked_roce_packets",
            "rx_ecn_marked_pkts",
            "RxECNMrkd",
            "rx_rdma_ecn_pkts",
            "cc_rx_ce_pkts",
        ],
    ),
    (
        "cnp_sent",
        &[
            "np_cnp_sent",
            "tx_cnp_pkts",
            "np_cnp_pkts",
            "cnpSent",
            "tx_rdma_cnp_pkts",
            "cc_tx_cnp_pkts",
        ],
    ),
    (
        "cnp_handled",
        &["rp_cnp_handled", "rx_cnp_pkts", "cnpHandled", "rx_rdma_cnp_pkts", "cc_rx_cnp_pkts"],
    ),
    ("cnp_ignored", &["rp_cnp_ignored", "cnpIgnored"]),
    ("cnp_slow_restart", &["roce_slow_restart_cnps"]),
    (
        "out_of_sequence",
        &[
            "out_of_sequence",
            "oos_drop_count",
            "Rcvd Out of order packets",
            "resp_rx_outouf_seq",
            "resp_rx_outof_seq",
            "out_of_seq_request",
        ],
    ),
    (
        "nak_received",
        &[
            "packet_seq_err",
            "seq_err_naks_rcvd",
            "Nak Sequence Error",
            "req_rx_pkt_seq_err",
            "rcvd_seq_err",
        ],
    ),
    (
        "ack_timeouts",
        &[
            "local_ack_timeout_err",
            "to_retransmits",
            "RTO",
            "tx_rdma_ack_timeout",
            "completer_retry_err",
        ],
    ),
    ("adaptive_retransmits", &["roce_adp_retrans"]),
    (
        "rnr_nak_received",
        &[
            "rnr_nak_retry_err",
            "rnr_naks_rcvd",
            "RNR received",
            "req_rx_rnr_retry_err",
            "rcvd_rnr_err",
        ],
    ),
    ("duplicate_requests", &["duplicate_request", "dup_req", "resp_rx_dup_request"]),
    (
        "retries_exceeded",
        &[
            "req_transport_retries_exceeded",
            "max_retry_exceeded",
            "req_tx_retry_excd_err",
            "retry_exceeded_err",
        ],
    ),
];

/// The same for netdev counters; `#` stands for the priority. The order is mlx5, bnxt_en, ice,
/// ionic, dcbnl.
pub const PRIORITY_COUNTERS: [(&str, &[&str]); 5] = [
    (
        "rx_pause",
        &[
            "rx_prio#_pause",
            "rx_pfc_ena_frames_pri#",
            "rx_priority_#_xoff.nic",
            "frames_rx_pri_#_pause",
            "dcb_indications_#",
        ],
    ),
    (
        "tx_pause",
        &[
            "tx_prio#_pause",
            "tx_pfc_ena_frames_pri#",
            "tx_priority_#_xoff.nic",
            "frames_tx_pri_#_pause",
            "dcb_requests_#",
        ],
    ),
    ("rx_pause_us", &["rx_prio#_pause_duration"]),
    ("tx_pause_us", &["tx_prio#_pause_duration"]),
    ("rx_discards", &["rx_prio#_discards", "rx_prio#_buf_discard"]),
];

/// What each member of a bond has sent.
const MEMBER_BYTES: [&str; 2] = ["tx_bytes_phy", "tx_vport_rdma_unicast_bytes"];
/// InfiniBand's own, in units of four bytes.
const WORD_COUNTERS: [&str; 2] = ["port_rcv_data", "port_xmit_data"];
/// A counter this close below 2^32 that turns up small has wrapped. Any other fall is a reset.
const LARGEST_WRAP: u64 = 1 << 28;

pub(crate) fn read(root: &Root, rdma: Option<&mut Rdma>, port: &Port) -> Raw {
    let base = format!("{DEVICES}/{}/ports/{}", port.device, port.port);
    let file = |directory: &str, name: &str| {
        Some((name.to_owned(), root.number(&format!("{base}/{directory}/{name}"))?))
    };
    // One request replaces some thirty files, and works where a namespace hides them.
    let mut raw = rdma
        .and_then(|rdma| rdma.port_counters(rdma.link(&port.device, port.port)?).ok())
        .unwrap_or_default();
    if raw.is_empty() {
        let names = root.list(&format!("{base}/hw_counters"));
        raw.extend(
            names
                .iter()
                .filter(|name| *name != "lifespan")
                .filter_map(|name| file("hw_counters", name)),
        );
    }
    raw.extend(
        WORD_COUNTERS
            .iter()
            .chain(&["port_rcv_packets", "port_xmit_packets"])
            .filter_map(|name| file("counters", name)),
    );
    for link in port.links.iter().filter(|_| root.is_live()) {
        let is_wanted = |name: &str| {
            name.contains("pri") && !name.ends_with("bytes") && !name.ends_with("packets")
                || MEMBER_BYTES.contains(&name)
        };
        let mut counters = ethtool::statistics(&link.name, is_wanted).unwrap_or_default();
        counters.extend(link.dcb.iter().flat_map(|_| dcb::read_pause_counts(&link.name)));
        raw.extend(
            counters.into_iter().map(|(name, value)| (format!("{}/{name}", link.name), value)),
        );
    }
    raw
}

/// Raw counters, or their changes, in our vocabulary.
#[derive(Clone, Copy)]
pub struct Counters<'a> {
    pub port: &'a Port,
    pub raw: &'a Raw,
}

impl Counters<'_> {
    pub fn get(self, name: &str) -> Option<u64> {
        let value = |name: &str| {
            Some(self.raw.get(name)?.saturating_mul(if WORD_COUNTERS.contains(&name) {
                4
            } else {
                1
            }))
        };
        let (_, aliases) = COUNTERS.iter().find(|(ours, _)| *ours == name)?;
        aliases.iter().find_map(|alias| {
            alias.split('+').try_fold(0u64, |sum, part| Some(sum.saturating_add(value(part)?)))
        })
    }

    /// The sum of those that are known.
    pub fn sum(self, names: &[&str]) -> Option<u64> {
        names.iter().filter_map(|name| self.get(name)).reduce(u64::saturating_add)
    }

    /// The signal, and the packets that it concerns.
    pub fn stretch(self, signal: Signal) -> Option<Stretch> {
        let (marks, packets) = match signal {
            Signal::Ce => (self.get("ce_received")?, "rx_packets"),
            Signal::Cnp => (self.cnps_from_the_network()?, "tx_packets"),
        };
        Some(Stretch { marks, packets: self.get(packets).unwrap_or(0) })
    }

    /// mlx5 counts the CNPs that it makes up after a timeout among those that it handled.
    pub fn cnps_from_the_network(self) -> Option<u64> {
        Some(self.get("cnp_handled")?.saturating_sub(self.get("cnp_slow_restart").unwrap_or(0)))
    }

    /// Summed over the members of a bond.
    pub fn by_priority(self, name: &str) -> [Option<u64>; 8] {
        let aliases = PRIORITY_COUNTERS
            .iter()
            .find(|(ours, _)| *ours == name)
            .map_or(&[][..], |(_, aliases)| aliases);
        std::array::from_fn(|priority| {
            let of_link = |link: &str| {
                aliases.iter().find_map(|alias| {
                    self.raw.get(&format!("{link}/{}", alias.replace('#', &priority.to_string())))
                })
            };
            self.port
                .links
                .iter()
                .filter_map(|link| of_link(&link.name).copied())
                .reduce(u64::saturating_add)
        })
    }

    pub fn sent_by(self, member: &str) -> Option<u64> {
        MEMBER_BYTES.iter().find_map(|name| self.raw.get(&format!("{member}/{name}")).copied())
    }
}

/// A port, followed through its samples.
#[derive(Clone, Debug, Default)]
pub struct PortMeter {
    /// Its `counters` are the latest readings.
    pub port: Port,
    /// The first reading and all growth since: these never fall.
    totals: Raw,
    /// The growth in the last interval. A counter that was reset or missing is not in it.
    step: Raw,
    pub step_time: Duration,
    /// The growth since the first sample.
    growth: Raw,
    pub watched: Duration,
    ce_peaks: Peaks,
    cnp_peaks: Peaks,
}

impl PortMeter {
    pub fn update(&mut self, port: Port, elapsed: Duration) {
        let before = std::mem::replace(&mut self.port, port).counters;
        let change = |name: &String, now: u64| {
            let then = *before.get(name)?;
            now.checked_sub(then).or_else(|| {
                (now + (1 << 32))
                    .checked_sub(then)
                    .filter(|wrapped| then < 1 << 32 && *wrapped < LARGEST_WRAP)
            })
        };
        let now = &self.port.counters;
        let was_reset = now
            .iter()
            .any(|(name, &value)| before.contains_key(name) && change(name, value).is_none());
        let is_sound = |(name, value): &(&String, &u64)| {
            !was_reset || before.get(*name).is_some_and(|then| then <= value)
        };
        self.step = now
            .iter()
            .filter(is_sound)
            .filter_map(|(name, &value)| Some((name.clone(), change(name, value)?)))
            .collect();
        for (name, &step) in &self.step {
            for sums in [&mut self.totals, &mut self.growth] {
                let sum = sums.entry(name.clone()).or_default();
                *sum = sum.saturating_add(step);
            }
        }
        self.totals.retain(|name, _| now.contains_key(name));
        for (name, &value) in now.iter().filter(|(name, _)| !before.contains_key(*name)) {
            self.totals.insert(name.clone(), value);
        }
        self.step_time = if before.is_empty() { Duration::ZERO } else { elapsed };
        self.watched += self.step_time;
        self.ce_peaks.record(self.step().stretch(Signal::Ce).unwrap_or_default());
        self.cnp_peaks.record(self.step().stretch(Signal::Cnp).unwrap_or_default());
    }

    /// The intervals with the most of the signal.
    pub fn peaks(&self, signal: Signal) -> &Peaks {
        match signal {
            Signal::Ce => &self.ce_peaks,
            Signal::Cnp => &self.cnp_peaks,
        }
    }

    pub fn totals(&self) -> Counters<'_> {
        Counters { port: &self.port, raw: &self.totals }
    }

    pub fn step(&self) -> Counters<'_> {
        Counters { port: &self.port, raw: &self.step }
    }

    pub fn growth(&self) -> Counters<'_> {
        Counters { port: &self.port, raw: &self.growth }
    }

    /// Turns a value from [`Self::step`] into one for each second.
    pub fn rate(&self, step: Option<u64>) -> Option<f64> {
        step.filter(|_| !self.step_time.is_zero())
            .map(|step| step as f64 / self.step_time.as_secs_f64())
    }
}
