//! dcbnl: PFC, ETS and the application table, with no vendor tool.

use std::io;

use roce_model::flows::{Application, Ets, Pfc};
use roce_model::host::{Buffers, Dcb};

use crate::netlink::{ACK, Attributes, NetlinkMessage, Socket, u16_at, u32_at, u64_at};

const HEADER_LEN: usize = 4;

mod command {
    pub const IEEE_SET: u8 = 20;
    pub const IEEE_GET: u8 = 21;
    pub const IEEE_DEL: u8 = 27;
}

mod attribute {
    pub const IFNAME: u16 = 1;
    pub const IEEE: u16 = 13;
    pub const DCBX: u16 = 14;
    // Inside IEEE.
    pub const ETS: u16 = 1;
    pub const PFC: u16 = 2;
    pub const APP_TABLE: u16 = 3;
    pub const PEER_ETS: u16 = 4;
    pub const MAXRATE: u16 = 7;
    pub const PEER_PFC: u16 = 5;
    pub const PEER_APP: u16 = 6;
    pub const BUFFER: u16 = 10;
    // Inside a table.
    pub const APP: u16 = 1;
}

/// Offsets in `struct ieee_pfc`.
const PFC_ENABLED: usize = 1;
const PFC_DELAY: usize = 4;
const PFC_SENT: usize = 8;
const PFC_RECEIVED: usize = 72;

/// Offsets in `struct ieee_ets`.
const ETS_BANDWIDTH: usize = 3;
const ETS_ALGORITHMS: usize = 19;
const ETS_CLASSES: usize = 27;

fn request(kind: u16, command: u8, netdev: &str) -> NetlinkMessage {
    NetlinkMessage::new(kind, ACK, &[0, command, 0, 0]).string(attribute::IFNAME, netdev)
}

pub fn get_request(netdev: &str) -> NetlinkMessage {
    request(libc::RTM_GETDCB, command::IEEE_GET, netdev)
}

/// Adds an entry to the application table, or removes it.
pub fn application_request(netdev: &str, entry: Application, add: bool) -> NetlinkMessage {
    let bytes = [[entry.selector, entry.priority], entry.protocol.to_ne_bytes()].concat();
    let request =
        request(libc::RTM_SETDCB, if add { command::IEEE_SET } else { command::IEEE_DEL }, netdev);
    request.nested(attribute::IEEE, |ieee| {
        ieee.nested(attribute::APP_TABLE, |table| table.bytes(attribute::APP, &bytes))
    })
}

/// Changes the lossless priorities, and keeps the rest of what `reply` to a get says about PFC.
pub fn pfc_request(netdev: &str, reply: &[u8], enabled: u8) -> Option<NetlinkMessage> {
    let mut pfc = ieee(reply).get(attribute::PFC)?.to_vec();
    *pfc.get_mut(PFC_ENABLED)? = enabled;
    Some(
        request(libc::RTM_SETDCB, command::IEEE_SET, netdev)
            .nested(attribute::IEEE, |ieee| ieee.bytes(attribute::PFC, &pfc)),
    )
}

/// From `struct ieee_maxrate`; `None` if no class is limited.
fn max_rates(reply: &[u8]) -> Option<[u64; 8]> {
    let (words, _) = ieee(reply).get(attribute::MAXRATE)?.as_chunks();
    let rates = words.first_chunk()?.map(u64::from_ne_bytes);
    (rates != [0; 8]).then_some(rates)
}

/// Changes these tables, and keeps the rest of what `reply` to a get says about ETS.
pub fn ets_request(netdev: &str, reply: &[u8], wanted: Ets) -> Option<NetlinkMessage> {
    let mut ets = ieee(reply).get(attribute::ETS)?.to_vec();
    for (offset, table) in [
        (ETS_BANDWIDTH, wanted.bandwidth),
        (ETS_ALGORITHMS, wanted.algorithms),
        (ETS_CLASSES, wanted.classes),
    ] {
        *ets.get_mut(offset..)?.first_chunk_mut()? = table;
    }
    Some(
        request(libc::RTM_SETDCB, command::IEEE_SET, netdev)
            .nested(attribute::IEEE, |ieee| ieee.bytes(attribute::ETS, &ets)),
    )
}

fn ask(request: &NetlinkMessage) -> io::Result<Vec<u8>> {
    Socket::route()?
        .ask(request)?
        .pop()
        .ok_or_else(|| io::Error::other("the kernel gave no answer"))
}

fn change(request: &NetlinkMessage) -> io::Result<()> {
    outcome(&ask(request)?)
}

/// A driver's refusal comes as a negative number inside a successful reply. ice reports success
/// with positive ones (Linux 6.12, ice_dcb_lib.h, `ICE_DCB_NO_HW_CHG`).
pub fn outcome(reply: &[u8]) -> io::Result<()> {
    match Attributes::after(HEADER_LEN, reply).u8(attribute::IEEE).map(u8::cast_signed) {
        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-i32::from(code))),
        _ => Ok(()),
    }
}

fn ieee(reply: &[u8]) -> Attributes<'_> {
    Attributes::after(HEADER_LEN, reply).nested(attribute::IEEE)
}

pub fn parse(reply: &[u8]) -> Dcb {
    let ieee = ieee(reply);
    let enabled = |kind| ieee.get(kind)?.get(PFC_ENABLED).copied();
    let ets = |kind| {
        let table = |offset: usize| ieee.get(kind)?.get(offset..)?.first_chunk().copied();
        Some(Ets {
            bandwidth: table(ETS_BANDWIDTH)?,
            algorithms: table(ETS_ALGORITHMS)?,
            classes: table(ETS_CLASSES)?,
        })
    };
    let applications = |kind| {
        let entries = ieee.nested(kind).iter().filter(|(_, entry)| entry.len() == 4);
        entries
            .filter_map(|(_, entry)| {
                Some(Application {
                    selector: entry[0],
                    priority: entry[1],
                    protocol: u16_at(entry, 2)?,
                })
            })
            .collect()
    };
    Dcb {
        dcbx: Attributes::after(HEADER_LEN, reply).u8(attribute::DCBX),
        pfc: enabled(attribute::PFC),
        ets: ets(attribute::ETS),
        max_rates: max_rates(reply),
        applications: applications(attribute::APP_TABLE),
        // Drivers report zeros for a peer that has said nothing.
        peer_pfc: ieee
            .get(attribute::PEER_PFC)
            .filter(|pfc| pfc.iter().any(|&byte| byte != 0))
            .and(enabled(attribute::PEER_PFC))
            .map(|enabled| Pfc { willing: false, enabled }),
        peer_ets: ets(attribute::PEER_ETS),
        peer_applications: applications(attribute::PEER_APP),
        pfc_delay: ieee.get(attribute::PFC).and_then(|pfc| u16_at(pfc, PFC_DELAY)),
        buffers: ieee.get(attribute::BUFFER).and_then(buffers),
    }
}

/// From `struct dcbnl_buffer`.
fn buffers(bytes: &[u8]) -> Option<Buffers> {
    let (of_priority, sizes) = bytes.split_first_chunk()?;
    let mut buffers = Buffers { of_priority: *of_priority, ..Buffers::default() };
    for (at, size) in buffers.bytes.iter_mut().enumerate() {
        *size = u32_at(sizes, 4 * at)?;
    }
    Some(buffers)
}

pub fn read(netdev: &str) -> io::Result<Dcb> {
    Ok(parse(&ask(&get_request(netdev))?))
}

/// Pause frames sent and received for each priority, named as counters.
pub fn pause_counts(reply: &[u8]) -> Vec<(String, u64)> {
    let pfc = ieee(reply).get(attribute::PFC).unwrap_or_default();
    let all = [("requests", PFC_SENT), ("indications", PFC_RECEIVED)].into_iter().flat_map(
        |(name, offset)| {
            (0..8).filter_map(move |priority| {
                Some((format!("dcb_{name}_{priority}"), u64_at(pfc, offset + 8 * priority)?))
            })
        },
    );
    // Most drivers leave them all at zero, which must not read as "no pauses".
    Some(all.collect::<Vec<_>>())
        .filter(|counts| counts.iter().any(|(_, count)| *count > 0))
        .unwrap_or_default()
}

pub fn read_pause_counts(netdev: &str) -> Vec<(String, u64)> {
    ask(&get_request(netdev)).map(|reply| pause_counts(&reply)).unwrap_or_default()
}

pub fn set_pfc(netdev: &str, enabled: u8) -> io::Result<()> {
    change(
        &pfc_request(netdev, &ask(&get_request(netdev))?, enabled)
            .ok_or(io::ErrorKind::Unsupported)?,
    )
}

pub fn add_application(netdev: &str, entry: Application) -> io::Result<()> {
    change(&application_request(netdev, entry, true))
}

pub fn delete_application(netdev: &str, entry: Application) -> io::Result<()> {
    change(&application_request(netdev, entry, false))
}

pub fn set_ets(netdev: &str, ets: Ets) -> io::Result<()> {
    let reply = ask(&get_request(netdev))?;
    change(&ets_request(netdev, &reply, ets).ok_or(io::ErrorKind::Unsupported)?)
}
