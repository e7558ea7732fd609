//! The pause frames and DCBX among a mirror's copies. The BPF programs count the rest.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use roce_common::frame::Captured;
use roce_common::key::Scope;
use roce_common::packet::{Class, Packet};
use roce_common::parse::{Mirrors, parse};
use roce_formats::capture::{ControlFrames, LinkSpeed, LinkType, Station};
use roce_linux::ethtool;
use roce_linux::netlink::{Socket, link};
use roce_linux::tap::{MAX_FRAME, Tap, TappedFrame};
use roce_model::flows::{self, Origin, Pause};
use roce_model::policy::matches_any;
use roce_model::{Gap, Ledger, Source, Turn};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The thread reads so many frames before it lets a poll have its turn.
const BATCH: usize = 256;
/// The most frames that a poll reads itself, if the thread is behind. The socket holds fewer.
const BACKLOG: usize = 1 << 15;
const RETRY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The interfaces that receive the mirror.
pub struct MirrorPorts {
    pub patterns: Vec<String>,
    /// The speed of the link that is mirrored, in bits a second.
    pub link_speed: Option<u64>,
}

pub enum Mirror {
    Watching(Arc<Shared>),
    /// There is no packet socket, for this reason.
    Blind(String),
}

pub struct Shared {
    tap: Tap,
    heard: Mutex<Heard>,
}

struct Heard {
    ports: BTreeMap<u32, MirrorPort>,
    neighbours: ControlFrames,
    started: Instant,
    polled: Instant,
    dropped: u64,
    /// Why the interfaces could not be followed.
    failure: Option<String>,
}

struct MirrorPort {
    origin: Arc<Origin>,
    link: LinkType,
    speed: LinkSpeed,
}

impl Mirror {
    /// Receives on a thread of its own, which ends with the process. It needs no capability.
    pub fn watch(tap: io::Result<Tap>, wanted: MirrorPorts) -> Result<Self> {
        let tap = match tap {
            Ok(tap) => tap,
            Err(error) => return Ok(Self::Blind(error.to_string())),
        };
        let heard = Heard {
            ports: BTreeMap::new(),
            neighbours: ControlFrames::default(),
            started: Instant::now(),
            polled: Instant::now(),
            dropped: 0,
            failure: None,
        };
        let shared = Arc::new(Shared { tap, heard: Mutex::new(heard) });
        let changes = link::watch()?;
        shared.follow(&wanted);
        let own = shared.clone();
        std::thread::Builder::new()
            .name("mirror".into())
            .spawn(move || own.run(changes, &wanted))?;
        Ok(Self::Watching(shared))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, mut changes: Socket, wanted: &MirrorPorts) {
        loop {
            let has_failed = self.lock().failure.is_some();
            let mut sources =
                [PollFd::new(&self.tap, PollFlags::IN), PollFd::new(&changes, PollFlags::IN)];
            // A signal only makes the next look come early.
            let is_due = poll(&mut sources, has_failed.then_some(&RETRY)) == Ok(0);
            if is_due || !sources[1].revents().is_empty() {
                link::drain(&mut changes);
                self.follow(wanted);
            }
            // An error that lasts is met by the next poll too, which reports it.
            let _ = self.lock().read(&self.tap, BATCH);
        }
    }

    /// Takes up the interfaces as they are now. Asking for them may hang, so no lock is held then.
    fn follow(&self, wanted: &MirrorPorts) {
        let outcome = wanted.ports().and_then(|ports| {
            // Where it can be, the traffic of other interfaces is spared the filter.
            let only = if ports.len() == 1 { ports.keys().next().copied() } else { None };
            let mut heard = self.lock();
            // Frames of an interface that has just gone may still be waiting.
            let mut before = std::mem::replace(&mut heard.ports, ports);
            before.retain(|index, _| !heard.ports.contains_key(index));
            let gone: Vec<u32> = before.keys().copied().collect();
            heard.ports.append(&mut before);
            let read = heard.read(&self.tap, BACKLOG);
            heard.ports.retain(|index, _| !gone.contains(index));
            read.and(self.tap.listen(only))
        });
        self.lock().failure = outcome.err().map(|error| error.to_string());
    }
}

impl MirrorPorts {
    fn ports(&self) -> io::Result<BTreeMap<u32, MirrorPort>> {
        let mut links = link::list(&mut Socket::route()?)?;
        links.retain(|link| link.is_ethernet() || link.is_raw_ip());
        links.retain(|link| matches_any(&self.patterns, &link.name));
        Ok(links.iter().map(|link| (link.index, self.port(link))).collect())
    }

    fn port(&self, link: &link::LinkInfo) -> MirrorPort {
        // The mirrored link may be faster or slower than the port that receives its copies.
        let speed = match self.link_speed {
            Some(given) => LinkSpeed::known(given),
            None => LinkSpeed::assumed(ethtool::bits_per_second(&link.name)),
        };
        let interface = Some(link.name.clone());
        MirrorPort {
            origin: Arc::new(Origin { source: flows::SourceKind::Capture, file: None, interface }),
            link: if link.is_ethernet() { LinkType::Ethernet } else { LinkType::RawIp },
            speed,
        }
    }
}

impl Heard {
    /// Reads up to `most` frames. If more may be waiting, it returns the time of the last one read.
    fn read(&mut self, tap: &Tap, most: usize) -> io::Result<Option<Duration>> {
        let mut frame = [0; MAX_FRAME];
        let mut reached = None;
        for _ in 0..most {
            let Some(arrival) = tap.receive(&mut frame)? else { return Ok(None) };
            self.note(&arrival, &frame[..arrival.len]);
            reached = Some(arrival.time);
        }
        Ok(reached)
    }

    fn note(&mut self, arrival: &TappedFrame, bytes: &[u8]) {
        let Some(port) = self.ports.get(&arrival.ifindex) else { return };
        let mut packet = Packet::arriving(arrival.ifindex, Scope::default());
        let first = port.link.header(bytes).first;
        parse(&mut Captured::whole(bytes), first, Mirrors::Everything, &mut packet);
        if packet.class == Class::Other
            && let Some(address) = ControlFrames::sender(port.link, &packet, bytes)
        {
            let station = Station { origin: &port.origin, address, speed: port.speed };
            self.neighbours.read(&station, &packet, bytes, arrival.time.as_nanos() as u64);
        }
    }
}

impl Source for Mirror {
    fn name(&self) -> &'static str {
        "mirror"
    }

    fn poll(&mut self, turn: Turn, ledger: &mut Ledger) -> Result<()> {
        let shared = match self {
            Self::Watching(shared) => shared,
            Self::Blind(why) => {
                ledger.gaps.push(Gap::NoPacketSocket { why: why.clone() });
                return Ok(());
            }
        };
        let mut heard = shared.lock();
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let reached = heard.read(&shared.tap, BACKLOG).context("cannot read pause frames")?;
        let dropped = shared.tap.take_dropped().context("cannot count lost pause frames")?;
        heard.dropped += u64::from(dropped);

        // At the end, a pause that still runs counts in full, as it does in a capture.
        let end_ns =
            if turn == Turn::Last { u64::MAX } else { reached.unwrap_or(now).as_nanos() as u64 };
        let length = std::mem::replace(&mut heard.polled, Instant::now()).elapsed();
        let mut interval = heard.neighbours.close_interval(end_ns, length);
        let link_layer = &mut ledger.link_layer;
        if dropped > 0 || heard.failure.is_some() {
            interval = worse_of(interval, &link_layer.last_interval);
        }
        link_layer.last_interval = interval;
        link_layer.pauses = heard.neighbours.pauses_in(heard.started.elapsed());
        link_layer.dcbx = heard.neighbours.dcbx();
        link_layer.is_watched = true;

        ledger.gaps.extend(heard.neighbours.gap());
        if heard.dropped > 0 {
            ledger.gaps.push(Gap::MirrorDropped { frames: heard.dropped });
        }
        if let Some(why) = &heard.failure {
            let why = format!("cannot follow the interfaces: {why}");
            ledger.gaps.push(Gap::SourceFailed { source: "mirror", why });
        }
        Ok(())
    }
}

/// For an interval with missed frames: keeps each sender's worse interval of the last two, so that
/// missing frames do not end an episode.
fn worse_of(seen: Vec<Pause>, before: &[Pause]) -> Vec<Pause> {
    let mut worst: BTreeMap<_, Pause> = BTreeMap::new();
    for pause in seen.into_iter().chain(before.iter().cloned()) {
        let key = (pause.origin.clone(), pause.sender, pause.priority);
        if worst.get(&key).is_none_or(|other| other.paused_ratio < pause.paused_ratio) {
            worst.insert(key, pause);
        }
    }
    worst.into_values().collect()
}
