//! The live sources. Each counts into the same ledger.

pub mod bpf;
pub mod evidence;
pub mod mirror;
pub mod nic;
pub mod probe;
pub mod recent;
pub mod roles;
pub mod sflow;
pub mod sniffer;
pub mod steering;

use roce_formats::capture::Captures;
use roce_formats::history::History;
use roce_model::Source;

/// What a pipeline polls. A source has a field of its own if commands ask it for more than counts.
#[derive(Default)]
pub struct Sources {
    pub nic: Option<nic::Nic>,
    pub bpf: Option<bpf::Bpf>,
    pub sniffer: Option<sniffer::Sniffer>,
    pub captures: Option<Captures>,
    pub history: Option<History>,
    pub others: Vec<Box<dyn Source>>,
}

impl Sources {
    pub fn iter(&self) -> impl Iterator<Item = &dyn Source> {
        let Self { nic, bpf, sniffer, captures, history, others } = self;
        let named: [Option<&dyn Source>; _] = [
            nic.as_ref().map(|source| source as _),
            bpf.as_ref().map(|source| source as _),
            sniffer.as_ref().map(|source| source as _),
            captures.as_ref().map(|source| source as _),
            history.as_ref().map(|source| source as _),
        ];
        named.into_iter().flatten().chain(others.iter().map(|source| &**source))
    }

    /// The NIC is first: it can take long, and the others must be read close to the interval's end.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut dyn Source> {
        let Self { nic, bpf, sniffer, captures, history, others } = self;
        let named: [Option<&mut dyn Source>; _] = [
            nic.as_mut().map(|source| source as _),
            bpf.as_mut().map(|source| source as _),
            sniffer.as_mut().map(|source| source as _),
            captures.as_mut().map(|source| source as _),
            history.as_mut().map(|source| source as _),
        ];
        named.into_iter().flatten().chain(others.iter_mut().map(|source| &mut **source as _))
    }
}
