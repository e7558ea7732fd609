//! Packets as they are captured: by tcpdump on a device, or by whatever writes to standard input.

use std::io::Read;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use roce_formats::capture::{Stream, read_stream};
use roce_linux::Root;
use roce_linux::nldev::DEVICES;
use roce_linux::tcpdump::Tcpdump;
use roce_model::flows::Totals;
use roce_model::policy::Policy;
use roce_model::text::printable;
use roce_model::{Gap, Ledger, Source, Turn};
use tokio::sync::oneshot;

const STANDARD_INPUT: &str = "-";
/// How long the packets that tcpdump wrote last may take to be counted.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// A capture that has started and is not being read yet. Starting it may need capabilities.
pub struct Opened {
    name: String,
    /// The RDMA port, if the name is that of one.
    port: Option<String>,
    tcpdump: Option<Tcpdump>,
    input: Box<dyn Read + Send>,
}

pub struct Limits {
    pub max_flows: u32,
    pub idle_timeout: Duration,
    pub link_speed: Option<u64>,
}

pub struct Sniffer {
    name: String,
    port: Option<String>,
    tcpdump: Option<Tcpdump>,
    stream: Arc<Mutex<Stream>>,
    idle_timeout: Duration,
    /// The thread's work. It starts after the first poll, as that one's counts belong to no interval.
    waiting: Option<Box<dyn FnOnce() + Send>>,
    endings: Receiver<CaptureEnd>,
    ending: Option<CaptureEnd>,
    dropped: Option<u64>,
}

/// Why the capture cannot be read any further, if it has not simply ended.
pub type CaptureEnd = Result<(), String>;

/// The RDMA device and port that libpcap takes `name` for: DEVICE, or DEVICE:PORT.
pub fn rdma_port<'a>(root: &Root, name: &'a str) -> Option<(&'a str, &'a str)> {
    let (device, port) = name.split_once(':').unwrap_or((name, "1"));
    root.list(DEVICES).iter().any(|known| known == device).then_some((device, port))
}

impl Opened {
    pub fn new(root: &Root, name: &str) -> Result<Self> {
        if name == STANDARD_INPUT {
            ensure!(
                !std::io::IsTerminal::is_terminal(&std::io::stdin()),
                "standard input is a terminal: pipe a capture in, as from `ssh NODE tcpdump -U -w \
                 - -i mlx5_0`"
            );
            let input = Box::new(std::io::stdin());
            return Ok(Self { name: "stdin".into(), port: None, tcpdump: None, input });
        }
        let port = rdma_port(root, name).map(|(device, port)| format!("{device}/{port}"));
        let advice = match port {
            Some(_) => {
                "an RDMA device needs root, a NIC with a sniffer, and a libpcap that was built \
                 with libibverbs; `tcpdump -D` then lists it"
            }
            None => "run as root, and name an RDMA device or an interface",
        };
        let (tcpdump, output) = Tcpdump::start(name)
            .with_context(|| format!("cannot capture on {} ({advice})", printable(name)))?;
        Ok(Self { name: name.into(), port, tcpdump: Some(tcpdump), input: Box::new(output) })
    }

    pub fn is_standard_input(&self) -> bool {
        self.tcpdump.is_none()
    }

    /// It is read on a thread of its own. The receiver hears when it has ended.
    pub fn read(
        self,
        policy: &Policy,
        limits: &Limits,
    ) -> (Sniffer, oneshot::Receiver<CaptureEnd>) {
        let Self { name, port, tcpdump, input } = self;
        let stream = Stream::new(&name, policy, limits.max_flows, limits.link_speed);
        let stream = Arc::new(Mutex::new(stream));
        let (tell_source, endings) = mpsc::channel();
        let (tell_caller, ended) = oneshot::channel();
        let shared = stream.clone();
        let read = move || {
            let ending = read_stream(input, &shared).map_err(|error| format!("{error:#}"));
            // Either receiver may have been dropped.
            let _ = tell_source.send(ending.clone());
            let _ = tell_caller.send(ending);
        };
        let sniffer = Sniffer {
            name,
            port,
            tcpdump,
            stream,
            idle_timeout: limits.idle_timeout,
            waiting: Some(Box::new(read)),
            endings,
            ending: None,
            dropped: None,
        };
        (sniffer, ended)
    }
}

impl Sniffer {
    pub fn device(&self) -> &str {
        &self.name
    }

    pub fn packets(&self) -> u64 {
        self.lock().packets
    }

    /// `None` where nothing counts them.
    pub fn dropped(&self) -> Option<u64> {
        self.dropped
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    fn lock(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count_dropped(&mut self) {
        let of_stream = self.lock().dropped;
        self.dropped = match &mut self.tcpdump {
            // The RDMA sniffer always says 0 (libpcap 1.10, `rdmasniff_stats`).
            Some(_) if self.port.is_some() => None,
            Some(tcpdump) => tcpdump.dropped(),
            None => of_stream,
        };
    }

    fn failure(&mut self) -> Option<String> {
        match (self.ending.as_ref()?, &mut self.tcpdump) {
            (_, Some(tcpdump)) => {
                tcpdump.stop();
                Some(format!("tcpdump has ended: {}", printable(tcpdump.last_words())))
            }
            (Err(why), None) => Some(format!("cannot read standard input: {why}")),
            (Ok(()), None) => None,
        }
    }
}

impl Source for Sniffer {
    fn name(&self) -> &'static str {
        "capture"
    }

    fn poll(&mut self, turn: Turn, ledger: &mut Ledger) -> Result<()> {
        if let Ok(ending) = self.endings.try_recv() {
            self.ending = Some(ending);
        }
        let failure = self.failure();
        if turn == Turn::Last
            && let Some(tcpdump) = &mut self.tcpdump
        {
            tcpdump.stop();
            let _ = self.endings.recv_timeout(LAST_WAIT);
        }
        let idle = (turn == Turn::Expire).then_some(self.idle_timeout);
        self.lock().read(ledger, idle, turn == Turn::Last);
        self.count_dropped();
        ledger.gaps.push(Gap::Sniffer {
            name: self.name.clone(),
            port: self.port.clone(),
            dropped: self.dropped,
        });
        if let Some(read) = self.waiting.take() {
            std::thread::Builder::new().name("capture".into()).spawn(read)?;
        }
        if let Some(why) = failure {
            bail!(why);
        }
        ensure!(
            turn != Turn::Last || self.tcpdump.is_some() || self.lock().has_begun,
            "no capture has come on standard input: see to the command before the pipe, and give \
             tcpdump -U"
        );
        Ok(())
    }

    fn counts_packets(&self) -> bool {
        true
    }

    fn totals(&self, _: &Ledger) -> Option<Totals> {
        Some(self.lock().totals())
    }

    fn set_policy(&mut self, policy: &Policy) {
        self.lock().set_policy(policy);
    }
}
