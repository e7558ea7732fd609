//! Small fabrics in trouble, as a mirror port next to the receivers would see them.

use std::net::{IpAddr, Ipv4Addr};

use roce_common::packet::{ecn, syndrome};

use super::{Frame, ROCE_TOS};

const MESSAGES: u32 = 400;
const MESSAGE_LEN: usize = 1024;
const STEP_NS: u64 = 5_000;
const ACK_EVERY: u32 = 4;
const ACK_DELAY_NS: u64 = 3_000;
const CNP_DELAY_NS: u64 = 4_000;
const CNP_GAP_NS: u64 = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// Four senders overrun one receiver, and one of them is in the wrong class
    #[default]
    Incast,
    /// A healthy ring of four nodes
    AllReduce,
    /// One job gives 26 as its ToS byte, and one sets nothing on one side
    Mismarked,
    /// Traffic without ECN meets a queue that drops
    Lossy,
    /// A link fails: timeouts, and then congestion on the path that is left
    LinkFailure,
    /// One host drains slowly, and its pauses hold up flows to others
    SlowReceiver,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub time_ns: u64,
    /// Whether it runs from a receiver back to its sender.
    pub is_feedback: bool,
    pub frame: Frame,
}

#[derive(Clone, Copy)]
struct Connection {
    number: u32,
    sender: u8,
    receiver: u8,
    tos: u8,
    ack_tos: u8,
    /// From which message on one in how many is marked CE.
    congestion: Option<(u32, u32)>,
    /// One message in this many is lost, and sent again after a NAK.
    loss: Option<u32>,
    /// The message after which nothing comes back until a timeout.
    outage: Option<u32>,
}

impl Scenario {
    /// Every frame, in order of time.
    pub fn frames(self) -> Vec<Sent> {
        let mut frames: Vec<Sent> =
            (0..4).flat_map(|number| self.connection(number).frames()).collect();
        frames.sort_by_key(|sent| sent.time_ns);
        frames
    }

    fn connection(self, number: u8) -> Connection {
        let healthy = Connection {
            number: number.into(),
            sender: 1 + number,
            receiver: 11 + number,
            tos: ROCE_TOS,
            ack_tos: ROCE_TOS,
            congestion: None,
            loss: None,
            outage: None,
        };
        match (self, number) {
            (Self::Incast, 3) => {
                Connection { receiver: 9, tos: ecn::ECT0, ack_tos: ecn::ECT0, ..healthy }
            }
            (Self::Incast, _) => {
                Connection { receiver: 9, congestion: Some((80, 3 + u32::from(number))), ..healthy }
            }
            (Self::AllReduce, _) => Connection { receiver: 1 + (number + 1) % 4, ..healthy },
            (Self::Mismarked, 0) => Connection { tos: 26, ack_tos: 26, ..healthy },
            (Self::Mismarked, 1) => Connection { ack_tos: ecn::ECT0, ..healthy },
            (Self::Lossy, 0 | 1) => Connection {
                tos: 104,
                ack_tos: 104,
                loss: Some(50 + 20 * u32::from(number)),
                ..healthy
            },
            (Self::LinkFailure, 0 | 1) => {
                Connection { outage: Some(150), congestion: Some((170, 4)), ..healthy }
            }
            // The second sender also sends to a sound host, through the same paused port.
            (Self::SlowReceiver, 0 | 1) => Connection { receiver: 9, ..healthy },
            (Self::SlowReceiver, 2) => Connection { sender: 2, ..healthy },
            _ => healthy,
        }
    }
}

impl Connection {
    fn frames(self) -> Vec<Sent> {
        let host = |number| IpAddr::from(Ipv4Addr::new(10, 0, 0, number));
        let (sender, receiver) = (host(self.sender), host(self.receiver));
        let (own_qp, peer_qp) = (0x110 + self.number, 0x220 + self.number);
        let port = 50_000 + 977 * self.number as u16;
        let first_psn = 1_000_000 * (1 + self.number);
        let data = |message, tos| {
            Frame::write(sender, receiver, peer_qp, first_psn + message, MESSAGE_LEN)
                .tos(tos)
                .port(port)
        };
        let ack = |message, syndrome| {
            Frame::ack(receiver, sender, own_qp, first_psn + message, syndrome)
                .tos(self.ack_tos)
                .port(port)
        };

        let mut frames = Vec::new();
        let mut send =
            |time_ns, is_feedback, frame| frames.push(Sent { time_ns, is_feedback, frame });
        let mut now = u64::from(self.number) * 1000;
        let mut next_cnp = 0;
        for message in 0..MESSAGES {
            now += STEP_NS;
            if self.loss.is_some_and(|period| message % period == period / 2) {
                send(now, false, data(message + 1, self.tos));
                send(now + ACK_DELAY_NS, true, ack(message, syndrome::SEQUENCE_NAK));
                now += 4 * STEP_NS;
            }
            if self.outage == Some(message) {
                (0..8).for_each(|ahead| {
                    send(now + u64::from(ahead) * STEP_NS, false, data(message + ahead, self.tos));
                });
                now += 200 * STEP_NS;
            }
            let is_marked = self
                .congestion
                .is_some_and(|(from, period)| message >= from && message % period == 0);
            send(now, false, data(message, if is_marked { self.tos | ecn::CE } else { self.tos }));
            if is_marked && now >= next_cnp {
                send(now + CNP_DELAY_NS, true, Frame::cnp(receiver, sender, own_qp));
                next_cnp = now + CNP_GAP_NS;
            }
            if message % ACK_EVERY == ACK_EVERY - 1 {
                send(now + ACK_DELAY_NS, true, ack(message, 0));
            }
        }
        frames
    }
}
