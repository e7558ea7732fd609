//! Hears the LLDP frames that arrive anyway. It sends none.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use roce_common::parse::ETHERNET_LEN;
use roce_model::host::{Neighbour, Netdev};

use super::{NeighbourMap, frame};
use crate::Root;
use crate::host::interface::Interface;
use crate::tap::{MAX_FRAME, Tap};

/// The group of the nearest bridge, which no switch passes on.
const NEAREST_BRIDGE: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0x0e];
/// A flood must not hold up the counters.
const MOST_AT_ONCE: usize = 4096;

pub struct Listener {
    tap: Tap,
    /// By interface index.
    links: BTreeMap<u32, LldpPort>,
}

struct LldpPort {
    name: String,
    /// With the time since the epoch until which it holds.
    heard: Option<(Neighbour, Duration)>,
}

impl Listener {
    pub fn open() -> io::Result<Self> {
        let tap = Tap::open()?;
        tap.listen_to_lldp()?;
        Ok(Self { tap, links: BTreeMap::new() })
    }

    /// Listens on these links, and on no others.
    pub fn join<'a>(&mut self, root: &Root, links: impl Iterator<Item = &'a Netdev>) {
        let mut before = std::mem::take(&mut self.links);
        for link in links {
            let interface = Interface::new(root, &link.name);
            let Some(index) = root.number(&interface.path("ifindex")) else { continue };
            if let Some(joined) = before.remove(&index) {
                self.links.insert(index, LldpPort { name: link.name.clone(), ..joined });
            } else if !self.links.contains_key(&index)
                && interface.is_within_reach()
                && self.tap.join(index, NEAREST_BRIDGE).is_ok()
            {
                self.links.insert(index, LldpPort { name: link.name.clone(), heard: None });
            }
        }
    }

    pub fn heard(&mut self) -> NeighbourMap {
        let mut bytes = [0; MAX_FRAME];
        for _ in 0..MOST_AT_ONCE {
            let Ok(Some(arrival)) = self.tap.receive(&mut bytes) else { break };
            if let Some(link) = self.links.get_mut(&arrival.ifindex)
                && bytes.starts_with(&NEAREST_BRIDGE)
                && let Some(found) =
                    bytes.get(ETHERNET_LEN as usize..arrival.len).and_then(frame::parse)
            {
                link.heard = Some((found.neighbour, arrival.time + found.life));
            }
        }
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let current = |link: &LldpPort| {
            let (neighbour, _) = link.heard.as_ref().filter(|(_, until)| *until > now)?;
            Some((link.name.clone(), neighbour.clone()))
        };
        self.links.values().filter_map(current).collect()
    }
}
