//! Writes a history as the agent would, by a clock of our own.

use std::sync::Arc;
use std::time::Duration;

use roce_formats::history::{IntervalCounts, IntervalEntry, Writer};
use roce_model::flows::SourceKind;
use roce_model::host::{Owner, Port, QpState, QpType, QueuePair};
use roce_model::policy::Tos;
use roce_model::{Entity, Metric, Moment, Values};

/// 2026-12-01 00:00:00 UTC.
pub const MIDNIGHT: f64 = 1_796_083_200.0;

pub struct Recording {
    writer: Writer,
    waiting: Vec<IntervalEntry>,
    pub now: Moment,
    pub ports: Vec<Arc<Port>>,
    pub queue_pairs: Option<Arc<[QueuePair]>>,
}

impl Recording {
    pub fn new(path: &str, cap: u64, ports: u32) -> Self {
        let port = |number| Port {
            device: format!("mlx5_{number}"),
            port: 1,
            netdev: Some(format!("ens{number}")),
            ..Port::default()
        };
        Self {
            writer: Writer::open(path.as_ref(), cap).unwrap(),
            waiting: Vec::new(),
            now: Moment { monotonic: Duration::ZERO, wall: MIDNIGHT },
            ports: (0..ports).map(port).map(Arc::new).collect(),
            queue_pairs: None,
        }
    }

    /// The next second, in which each port counted what `counts` gives for its number.
    pub fn second(&mut self, mut counts: impl FnMut(usize) -> Values) -> &mut IntervalEntry {
        if self.waiting.len() == 20 {
            self.commit();
        }
        let length = Duration::from_secs(1);
        self.now = Moment { monotonic: self.now.monotonic + length, wall: self.now.wall + 1.0 };
        let counted = |(number, port): (usize, &Arc<Port>)| IntervalCounts {
            entity: Entity::Port { node: Some("gpu07".into()), port: port.name() },
            seconds: 1.0,
            values: counts(number),
            port: Some((SourceKind::Nic, port.clone())),
        };
        self.waiting.push(IntervalEntry {
            end: self.now,
            length,
            counts: self.ports.iter().enumerate().map(counted).collect(),
            host: None,
            queue_pairs: self.queue_pairs.clone(),
            own_settings: Vec::new(),
            episodes: Vec::new(),
        });
        self.waiting.last_mut().unwrap()
    }

    pub fn commit(&mut self) {
        self.writer.write(&self.waiting).unwrap();
        self.waiting.clear();
        while self.writer.make_room().unwrap() {}
    }

    pub fn close(mut self) {
        self.commit();
        self.writer.close().unwrap();
    }
}

/// A second of a port that sends and receives `packets`, with nothing wrong.
pub fn calm(packets: u64) -> Values {
    let mut values: Values = [Metric::RxPackets, Metric::TxPackets]
        .into_iter()
        .map(|metric| (metric, packets))
        .collect();
    for metric in [Metric::RxBytes, Metric::TxBytes] {
        values.set(metric, Some(packets * 4154));
    }
    for metric in [Metric::CeReceived, Metric::CnpSent, Metric::CnpHandled, Metric::OutOfSequence] {
        values.set(metric, Some(0));
    }
    for metric in [Metric::RxPause, Metric::RxPauseUs] {
        values.set(metric.at(3), Some(0));
    }
    values
}

/// The queue pairs of one process, numbered from `first`.
pub fn job(pid: u32, first: u32, count: u32, tos: u8) -> Vec<QueuePair> {
    let owner =
        Arc::new(Owner { pid: Some(pid), comm: Some("python3".into()), ..Owner::default() });
    let queue_pair = |qp: u32| QueuePair {
        device: "mlx5_0".into(),
        port: Some(1),
        qp,
        kind: Some(QpType::Rc),
        state: QpState::Rts,
        peer_qp: Some(qp + 0x1000),
        peer: Some(super::v4(1 + qp % 200)),
        owner: owner.clone(),
        requested_tos: Some(Tos(tos)),
        ..QueuePair::default()
    };
    (first..first + count).map(queue_pair).collect()
}

/// A flow's second with so many marks among its packets.
pub fn marked_flow(sender: u32, dest_qp: u32, ce: u64) -> IntervalCounts {
    let entity = Entity::Flow {
        src: Some(super::v4(sender)),
        dst: Some(super::v4(9)),
        dest_qp: Some(dest_qp),
    };
    let values = [
        (Metric::RxPackets, 40 * ce),
        (Metric::RxBytes, 40 * ce * 4154),
        (Metric::CeReceived, ce),
        (Metric::CnpHandled, ce / 3),
        (Metric::NakReceived, 0),
        (Metric::RnrNakReceived, 0),
        (Metric::Retransmits, 0),
    ];
    IntervalCounts { entity, seconds: 1.0, values: values.into_iter().collect(), port: None }
}

/// The file and those that SQLite keeps beside it.
pub fn bytes_on_disk(path: &str) -> u64 {
    let size =
        |suffix| std::fs::metadata(format!("{path}{suffix}")).map_or(0, |metadata| metadata.len());
    ["", "-wal", "-shm"].into_iter().map(size).sum()
}
