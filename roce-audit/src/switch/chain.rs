//! The questions that lead from a DSCP to a lossless, marking queue, on any switch.

use std::fmt::Display;
use std::num::NonZeroUsize;

use roce_model::Fix;
use roce_model::policy::Dscp;

/// Stands for the port in a fix, which several ports may share.
pub const PORT: &str = "<port>";

/// The classes, priorities and queues of a port.
pub const EIGHT: std::ops::Range<u8> = 0..8;

/// Packets that enter a port, and where they should go.
#[derive(Clone, Copy)]
pub struct Ingress<'a> {
    pub port: &'a str,
    pub dscp: Dscp,
    /// The priority in their VLAN tag, if hosts are known to set it.
    pub pcp: Option<u8>,
    pub wanted_priority: u8,
}

/// One setting as a switch's file has it: its value, where that was found, and how to correct it.
pub struct Lookup<T> {
    pub answer: LookupOutcome<T>,
    /// The line or row that says so, or the reason that there is no value.
    pub basis: String,
    pub line: Option<NonZeroUsize>,
    pub fix: Fix,
    /// Where the file has a field for it: its value, its place, and what it should be.
    pub field: Option<Box<[String; 3]>>,
}

/// Whether a lookup found a value.
pub enum LookupOutcome<T> {
    Is(T),
    /// The chain ends here.
    Broken,
    Unknown,
}

/// A line of the file, or a sentence.
pub trait Basis {
    fn cite(self) -> (String, Option<NonZeroUsize>);
}

impl Basis for String {
    fn cite(self) -> (String, Option<NonZeroUsize>) {
        (self, None)
    }
}

impl Basis for &str {
    fn cite(self) -> (String, Option<NonZeroUsize>) {
        (self.into(), None)
    }
}

impl<T> Lookup<T> {
    fn new(answer: LookupOutcome<T>, basis: impl Basis) -> Self {
        let (basis, line) = basis.cite();
        Self { answer, basis, line, fix: Fix::default(), field: None }
    }

    pub fn is(value: T, basis: impl Basis) -> Self {
        Self::new(LookupOutcome::Is(value), basis)
    }

    pub fn broken(why: impl Basis) -> Self {
        Self::new(LookupOutcome::Broken, why)
    }

    pub fn unknown(why: impl Basis) -> Self {
        Self::new(LookupOutcome::Unknown, why)
    }

    /// A reference to something that the file does not define, and that another file may.
    pub fn dangling(what: impl Display) -> Self {
        Self::unknown(format!("{what} is not in the file"))
    }

    pub fn fix(self, fix: impl Into<Fix>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// A fix that is the switch's own commands or configuration lines.
    pub fn fix_with(self, lines: impl Into<String>) -> Self {
        self.fix(Fix::verbatim(lines))
    }

    pub fn field(self, found: &str, origin: &str, wanted: &str) -> Self {
        Self { field: Some(Box::new([found, origin, wanted].map(String::from))), ..self }
    }

    pub fn value(&self) -> Option<&T> {
        match &self.answer {
            LookupOutcome::Is(value) => Some(value),
            LookupOutcome::Broken | LookupOutcome::Unknown => None,
        }
    }
}

impl Lookup<()> {
    pub fn platforms_headroom() -> Self {
        Self::unknown("the platform reserves it, and the file does not say how much")
            .fix("look for ingress drops on that priority under load")
    }
}

impl Lookup<u8> {
    /// A number as the file has it.
    pub fn number(word: &str, basis: impl Basis) -> Self {
        match word.parse() {
            Ok(number) => Self::is(number, basis),
            Err(_) => Self::unknown(format!("{} has no number", basis.cite().0)),
        }
    }
}

/// `Err` is a lookup too: it lets a reader return early with `?`.
pub type LookupResult<T> = Result<Lookup<T>, Lookup<T>>;

/// Where a queue starts to mark, where it marks most, and how much that is.
#[derive(Default)]
pub struct Curve {
    pub thresholds: Option<[u64; 2]>,
    pub unit: Box<str>,
    pub percent: Option<u64>,
}

/// How a queue shares its port with the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    Strict,
    /// By round robin, with this weight or percentage.
    Shared(Option<u64>),
}

/// The ports that are not shut down.
#[derive(Default)]
pub struct SwitchPorts<'a> {
    pub configured: Vec<&'a str>,
    /// Those with no QoS setting.
    pub bare: Vec<&'a str>,
}

/// What is known once a packet is classified.
pub struct Classified<'a, Class> {
    pub traffic: Ingress<'a>,
    pub class: &'a Class,
    pub priority: u8,
    pub queue: u8,
}

/// A reader of one vendor's configuration. It reports, and does not judge.
pub trait Dialect {
    /// The switch's inner name for a kind of traffic.
    type Class: Display;
    const NAME: &str;
    /// The target of `rocemark render` that writes this dialect.
    const TARGET: &str;

    fn ports(&self) -> SwitchPorts<'_>;

    /// Trust, and the DSCP's class.
    fn class(&self, traffic: Ingress<'_>) -> LookupResult<Self::Class>;

    /// Every class that packets could be given, for when [`Self::class`] is unknown. None, if the
    /// file does not tell.
    fn classes(&self) -> Vec<Self::Class>;

    /// The class of a priority under the maps that the system ships with, where it also has the
    /// queue of its number.
    fn stock_class(&self, _priority: u8) -> Option<Self::Class> {
        None
    }

    /// The priority that pauses for this class carry.
    fn priority(&self, traffic: Ingress<'_>, class: &Self::Class) -> LookupResult<u8>;

    fn queue(&self, traffic: Ingress<'_>, class: &Self::Class) -> LookupResult<u8>;

    /// Broken if the priority is lossy.
    fn pfc(&self, at: &Classified<'_, Self::Class>) -> LookupResult<()>;

    /// The queue that a received pause stops, where the file can choose it.
    fn paused_queue(&self, _at: &Classified<'_, Self::Class>) -> Option<Lookup<u8>> {
        None
    }

    /// The priority group that buffers it on its way in, where the file numbers that.
    fn priority_group(&self, _at: &Classified<'_, Self::Class>) -> Option<u8> {
        None
    }

    /// Room for what arrives after a pause was sent.
    fn headroom(&self, _at: &Classified<'_, Self::Class>) -> LookupResult<()> {
        Ok(Lookup::platforms_headroom())
    }

    fn ecn(&self, at: &Classified<'_, Self::Class>) -> LookupResult<Curve>;

    fn scheduler(&self, at: &Classified<'_, Self::Class>) -> LookupResult<Schedule>;

    fn watchdog(&self, at: &Classified<'_, Self::Class>) -> LookupResult<()>;

    /// Parts of the file that bear on QoS, and were not judged.
    fn unread(&self) -> Vec<String> {
        Vec::new()
    }
}
