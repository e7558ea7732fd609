//! A kprobe in `ib_core` that sees queue pairs connect, the kernel's own too. It only reads, and it
//! needs that module's BTF.
#![expect(unsafe_code, reason = "structures cross the kernel's boundary as bytes")]

use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Context, Result};
use aya::maps::{Array, MapData, RingBuf};
use aya::programs::KProbe;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use roce_common::probe::{Connected, EVENT_MAP, LAYOUT_MAP, Layout};
use roce_linux::btf::Btf;
use roce_linux::{Root, registers};
use roce_model::policy::Tos;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../bpf/probe.o");
const FUNCTIONS: [&str; 2] = ["ib_modify_qp_with_udata", "ib_modify_qp"];

/// A queue pair that was given its peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectEvent {
    /// The RDMA device's name.
    pub device: String,
    /// The queue pair's number.
    pub qp: u32,
    /// The number of the one at the other end.
    pub peer_qp: u32,
    /// The other end's GID, as an address.
    pub peer: IpAddr,
    /// The traffic class that was asked for.
    pub tos: Tos,
    /// The process that made the call.
    pub pid: u32,
    /// That process's name.
    pub comm: String,
}

/// It detaches when it is dropped.
pub struct IbCoreProbe {
    events: RingBuf<MapData>,
    _attached: Ebpf,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct MapLayout(Layout);

// SAFETY: `Layout` is `repr(C)` and holds nothing but `u32`.
unsafe impl aya::Pod for MapLayout {}

impl IbCoreProbe {
    /// It needs `CAP_BPF` and `CAP_PERFMON`. `root` holds the kernel's BTF.
    pub fn attach(root: &Root) -> Result<Self> {
        let layout = layout(root)?;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::STATS)
            .load(OBJECT)
            .context("loading it needs CAP_BPF and CAP_PERFMON")?;
        Array::try_from(ebpf.map_mut(LAYOUT_MAP).context("the QP kprobe lacks a map")?)?.set(
            0,
            MapLayout(layout),
            0,
        )?;
        let events =
            RingBuf::try_from(ebpf.take_map(EVENT_MAP).context("the QP kprobe lacks a map")?)?;
        let program: &mut KProbe = ebpf
            .program_mut("rocemark_qp")
            .context("the QP kprobe lacks its program")?
            .try_into()?;
        program.load()?;
        for function in FUNCTIONS {
            program.attach(function, 0).with_context(|| {
                format!(
                    "no kprobe can be put on {function} (with kernel.perf_event_paranoid above \
                     2, that needs CAP_SYS_ADMIN)"
                )
            })?;
        }
        Ok(Self { events, _attached: ebpf })
    }

    /// The events since the last call.
    pub fn drain(&mut self) -> Vec<ConnectEvent> {
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
                .into_owned()
        };
        let mut connections = Vec::new();
        while let Some(item) =
            self.events.next().filter(|item| item.len() >= size_of::<Connected>())
        {
            // SAFETY: the item is long enough, and any bytes are a valid `Connected`.
            let event = unsafe { item.as_ptr().cast::<Connected>().read_unaligned() };
            connections.push(ConnectEvent {
                device: text(&event.device),
                qp: event.qp,
                peer_qp: event.peer_qp,
                peer: Ipv6Addr::from(event.peer_gid).to_canonical(),
                tos: Tos(event.traffic_class as u8),
                pid: event.pid,
                comm: text(&event.comm),
            });
        }
        connections
    }
}

fn layout(root: &Root) -> Result<Layout> {
    let read = |name: &str| std::fs::read(root.path("/sys/kernel/btf").join(name));
    let kernel = read("vmlinux").context("this kernel has no BTF")?;
    // A vendor's module can differ from the kernel's own idea of these structures.
    let is_module = root.exists("/sys/module/ib_core/initstate");
    let module =
        is_module.then(|| read("ib_core")).transpose().context("the module ib_core has no BTF")?;
    let mut btf = Btf::default();
    [Some(&kernel), module.as_ref()]
        .into_iter()
        .flatten()
        .try_for_each(|file| btf.add(file))
        .context("the kernel's BTF cannot be read")?;
    let offset = |name, path| {
        btf.offset(name, path).with_context(|| format!("the BTF has no {name}.{path}"))
    };
    Ok(Layout {
        arguments: registers::of_this_machine()?.arguments,
        qp_number: offset("ib_qp", "qp_num")?,
        qp_device: offset("ib_qp", "device")?,
        device_name: offset("ib_device", "name")?,
        peer_qp: offset("ib_qp_attr", "dest_qp_num")?,
        peer_gid: offset("ib_qp_attr", "ah_attr.grh.dgid")?,
        traffic_class: offset("ib_qp_attr", "ah_attr.grh.traffic_class")?,
    })
}
