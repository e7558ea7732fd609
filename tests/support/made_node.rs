//! A GPU node whose counters are generated second by second, with `top`'s screen on it. No tree
//! for `--root` can stand in, as pauses come from ethtool and queue pairs from netlink.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use roce_model::host::{
    Activity, CounterSet, EcnCounting, Gid, Neighbour, Netdev, Owner, Port, QpState, QpType,
    QueuePair, Raw, Snapshot,
};
use roce_model::policy::{Policy, Tos};
use roce_model::{Metric, Span, Turn};
use rocemark::output::Look;
use rocemark::output::top::Screen;
use rocemark::pipeline::Pipeline;

const START: f64 = 1_790_000_000.0;
const PACKET_BITS: f64 = 8.0 * 4096.0;
/// The share of its peak rate that a rail has in each second of a training step.
const TRAINING_STEP: [f64; 5] = [0.3, 0.85, 1.0, 0.95, 0.6];

pub struct MadeRail {
    pub port: Port,
    /// Gb/s that it sends at the peak of a step. It receives a little less.
    pub peak: f64,
    /// The share of the packets that are marked.
    pub marks: f64,
    /// The shares of the time, at the peak of a step.
    pub paused: f64,
    pub pausing: f64,
    /// The counters whose names hold one of these are not reported.
    pub lacks: &'static [&'static str],
    raw: Raw,
}

impl MadeRail {
    /// It works hard, with the marks and pauses of a sound fabric.
    pub fn new(number: usize) -> Self {
        let neighbour = Neighbour { switch: format!("leaf{number}"), port: "Ethernet16".into() };
        let netdev = format!("ens{number}");
        let address = Ipv4Addr::new(10, number as u8, 0, 17).into();
        let port = Port {
            device: format!("mlx5_{number}"),
            port: 1,
            link_layer: Some("Ethernet".into()),
            state: Some(Port::ACTIVE.into()),
            rate: Some("400 Gb/sec (4X NDR)".into()),
            driver: Some("mlx5_core".into()),
            model: Some("ConnectX-7".into()),
            firmware: Some("28.41.1000".into()),
            function: Some("pf".into()),
            netdev: Some(netdev.clone()),
            links: vec![Netdev { name: netdev, neighbour: Some(neighbour), ..Netdev::default() }],
            gids: Some(vec![Gid { index: 3, address, roce_version: Some(2), netdev: None }]),
            ..Port::default()
        };
        let unlike = 1.0 + (number * 3 % 8) as f64 / 10.0;
        let (marks, paused, pausing) = (0.012 * unlike, 0.004 * unlike, 0.001 * unlike);
        Self { port, peak: 370.0, marks, paused, pausing, lacks: &[], raw: Raw::new() }
    }

    pub fn set_speed(&mut self, gigabits: u32) {
        self.port.rate = Some(format!("{gigabits} Gb/sec (4X)"));
    }

    pub fn count(&mut self, name: &str, more: f64) {
        *self.raw.entry(name.into()).or_default() += more as u64;
    }

    fn work(&mut self, share: f64) {
        let share = if self.port.is_down() || self.peak == 0.0 { 0.0 } else { share };
        let sent = 1e9 * self.peak * share;
        let (packets_out, packets_in) = (sent / PACKET_BITS, 0.97 * sent / PACKET_BITS);
        let link = self.port.links[0].name.clone();
        for (name, more) in [
            ("port_xmit_data", sent / 32.0),
            ("port_rcv_data", 0.97 * sent / 32.0),
            ("port_xmit_packets", packets_out),
            ("port_rcv_packets", packets_in),
            ("np_ecn_marked_roce_packets", self.marks * packets_in),
            ("np_cnp_sent", self.marks * packets_in / 4.0),
            ("rp_cnp_handled", 0.003 * packets_out),
            ("out_of_sequence", 0.0),
            ("packet_seq_err", 0.0),
            (&format!("{link}/rx_crc_errors_phy"), 0.0),
            (&format!("{link}/rx_prio3_pause_duration"), 1e6 * self.paused * share),
            (&format!("{link}/tx_prio3_pause_duration"), 1e6 * self.pausing * share),
            (&format!("{link}/rx_prio3_pause"), 2e5 * self.paused * share),
            (&format!("{link}/tx_prio3_pause"), 2e5 * self.pausing * share),
        ] {
            self.count(name, more);
        }
        self.raw.retain(|name, _| !self.lacks.iter().any(|part| name.contains(part)));
    }
}

pub struct MadeNode {
    pub name: &'static str,
    pub rails: Vec<MadeRail>,
    /// `None` if they cannot be listed.
    pub queue_pairs: Option<Vec<QueuePair>>,
    /// Whether its driver has stopped answering.
    pub hangs: bool,
    pub pipeline: Pipeline,
    pub screen: Screen,
    second: usize,
}

impl MadeNode {
    pub fn new(rails: usize) -> Self {
        let mut pipeline = Pipeline::new(Policy::default());
        pipeline.follow_episodes(Duration::from_secs(10));
        Self {
            name: "gpu17",
            rails: (0..rails).map(MadeRail::new).collect(),
            queue_pairs: Some(Vec::new()),
            hangs: false,
            screen: Screen::new(&pipeline),
            pipeline,
            second: 0,
        }
    }

    /// Gives `job` so many queue pairs on each rail, with one rank for each rail.
    pub fn start_job(&mut self, job: &str, each: u32) {
        let all = self.queue_pairs.get_or_insert_default();
        for (rank, rail) in (0..).zip(&self.rails) {
            let owner = Arc::new(Owner {
                pid: Some(4120 + all.len() as u32),
                comm: Some("python3".into()),
                job: Some(job.into()),
                rank: Some(rank),
                ..Owner::default()
            });
            for peer in 0..each {
                let qp = 0x100 + all.len() as u32;
                all.push(QueuePair {
                    device: rail.port.device.as_str().into(),
                    port: Some(1),
                    qp,
                    kind: Some(QpType::Rc),
                    state: QpState::Rts,
                    peer_qp: Some(qp + 0x200),
                    peer: Some(IpAddr::from([10, rank as u8, 0, 18 + (peer % 200) as u8])),
                    owner: owner.clone(),
                    requested_tos: Some(Tos(106)),
                    ecn_counting: Some(EcnCounting::OnRequest),
                    ..QueuePair::default()
                });
            }
        }
    }

    /// Gives each queue pair its part of its rail's packets, and a counter set with its marks.
    pub fn count_by_queue_pair(&mut self) {
        let all = self.queue_pairs.get_or_insert_default();
        let each = (all.len() / self.rails.len()) as f64;
        for qp in all {
            let rail = self.rails.iter().find(|rail| *rail.port.device == *qp.device).unwrap();
            let packets = 1e9 * rail.peak / PACKET_BITS / each;
            let marks = packets * rail.marks * (0.7 + 0.2 * f64::from(qp.qp % 4));
            let counts = [(Metric::RxPackets, packets as u64), (Metric::CeReceived, marks as u64)];
            let values = counts.into_iter().collect();
            let set = CounterSet { id: qp.qp, queue_pairs: 1, values, measured_packets: None };
            qp.counters = Some(Arc::new(set));
            qp.activity = Activity { packets_per_second: Some(2.0 * packets), ..qp.activity };
        }
    }

    pub fn run(&mut self, seconds: usize) {
        for _ in 0..seconds {
            let share = TRAINING_STEP[self.second % TRAINING_STEP.len()];
            for (number, rail) in self.rails.iter_mut().enumerate() {
                rail.work(share * (1.0 - ((self.second * 7 + number * 3) % 11) as f64 / 200.0));
            }
            let ledger = &mut self.pipeline.ledger;
            let ports = self.rails.iter().map(|rail| rail.port.clone()).collect();
            ledger.host = Some(Arc::new(Snapshot {
                host: Some(self.name.into()),
                ports,
                ..Snapshot::default()
            }));
            if !self.hangs {
                let read = self.rails.iter().map(|it| (Arc::new(it.port.clone()), it.raw.clone()));
                ledger.read_nic_ports(read, Duration::from_secs(1));
            }
            ledger.queue_pairs = self.queue_pairs.as_deref().map(Arc::from);
            let end = START + self.second as f64;
            ledger.replayed = Some(Span { start: end - 1.0, end });
            self.pipeline.poll(Turn::Look).unwrap();
            self.screen.update(&self.pipeline);
            self.second += 1;
        }
    }

    /// A job starts, and after a while the sixth rail drains slowly. All of the job waits for it.
    pub fn slow_a_receiver(&mut self, seconds_before: usize, seconds_after: usize) {
        self.start_job("4711", 4);
        self.run(seconds_before);
        self.rails.iter_mut().for_each(|rail| rail.peak = 255.0);
        (self.rails[5].pausing, self.rails[5].marks) = (0.36, 0.14);
        self.count_by_queue_pair();
        self.run(seconds_after);
    }

    pub fn press(&mut self, keys: impl IntoIterator<Item = KeyCode>) {
        keys.into_iter().for_each(|key| assert!(self.screen.press(key.into())));
    }

    pub fn cells(&self, width: u16, height: u16, color: bool) -> Buffer {
        cells(&self.screen, width, height, color)
    }

    pub fn text(&self, width: u16, height: u16) -> String {
        text(&self.screen, width, height)
    }
}

fn cells(screen: &Screen, width: u16, height: u16, color: bool) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame, Look { color, width: None })).unwrap();
    terminal.backend().buffer().clone()
}

pub fn text(screen: &Screen, width: u16, height: u16) -> String {
    let cells = cells(screen, width, height, false);
    let row = |y| String::from_iter((0..width).map(|x| cells[(x, y)].symbol()));
    (0..height).map(|y| row(y).trim_end().to_owned() + "\n").collect()
}
